"""One module for each section of a report, with its template beside it."""
