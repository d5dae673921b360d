"""Hyperparameter search with Optuna: the search space, drawing trials and pruning them."""
