"""The report's plots. Each is laid out once as a `Figure`, which `svg` and `png` render."""
