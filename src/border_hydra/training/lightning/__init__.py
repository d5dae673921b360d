"""Connects a run to Lightning's Trainer, with its hooks, flags and loggers."""
