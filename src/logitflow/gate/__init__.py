"""The promotion gate: the checks on a candidate version, and the decision whether it goes live."""
