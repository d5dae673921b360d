"""Runs an update eagerly, as native code, or through Inductor and CUDA graphs."""
