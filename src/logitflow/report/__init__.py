"""Reports as markdown and HTML, with their plots."""
