"""Record linkage: fingerprints, duplicate detection and record matching."""
