"""Parsing, validation and deduplication of raw tables into training data."""
