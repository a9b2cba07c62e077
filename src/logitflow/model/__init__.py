"""The generalized additive model, on plain arrays. The entry point is `fit.fit_additive_model`.

`X` has shape (row_count, feature_count), and holds numbers, level indices, or NaN where a value is
missing. `y` holds 0 and 1. An integer `sample_weight` is equivalent to repeating that row.
"""
