"""Inferring a first spec from a table, for `logitflow init`."""
