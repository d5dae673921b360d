"""Exporting a policy as an ONNX file or as NumPy code."""
