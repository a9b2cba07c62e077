"""Exporting a model to SQL, ONNX or a points scorecard."""
