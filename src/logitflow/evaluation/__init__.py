"""How good a model is on cases that it has not seen."""
