"""Readers that convert the bytes of a file, a frame or records to a `RawTable`."""
