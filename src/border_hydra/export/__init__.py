"""A policy as ONNX or as NumPy code."""
