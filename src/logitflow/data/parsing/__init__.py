"""Parsers for the numbers, dates and category spellings in raw text columns."""
