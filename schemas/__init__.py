"""The spec that describes a table, its validation rules, and the built-in datasets."""
