"""Border's reinforcement-learning agents, configured by Hydra and run by Lightning."""
