"""Environments that give many rows in one call: batched simulators, and teams of agents."""
