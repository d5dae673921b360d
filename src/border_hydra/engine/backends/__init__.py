"""The ways to run an update: eagerly, as native code, through Inductor, or as a CUDA graph."""
