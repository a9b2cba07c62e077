"""Scoring a table: parse, validate, evaluate and format, in that order."""
