"""Statistics on plain arrays. This package imports only NumPy and SciPy."""
