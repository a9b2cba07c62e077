"""The second stage of a fit: sparse effects with learned variances, beside the dense terms."""
