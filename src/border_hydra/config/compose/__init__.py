"""Composes a config with Hydra, from conf/, the user's folders or a saved run."""
