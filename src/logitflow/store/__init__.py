"""Versions on disk, which of them is live, and how that came to be."""
