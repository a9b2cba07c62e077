"""Fetching sources, reading them into raw tables, and writing tables to files."""
