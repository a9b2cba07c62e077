"""Selecting the terms that the data supports, and their prior variances."""
