"""Monitoring new data for drift from a model's training data."""
