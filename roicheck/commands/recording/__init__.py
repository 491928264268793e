"""Seeing the nodes of an ONNX model or a torch program as they run, for `audit` and `capture`."""
