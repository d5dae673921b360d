"""The engine, the callbacks and putting a run together."""
