"""Fetching files, URLs, buckets and database queries into local snapshots."""
