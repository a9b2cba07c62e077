"""Scoring a source in chunks into a destination: the `predict` command and the `score` flow."""
