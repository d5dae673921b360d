"""Searches for hyperparameters with Optuna. These modules need the `optuna` extra."""
