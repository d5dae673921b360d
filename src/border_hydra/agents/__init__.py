"""The agents, each written as its losses."""
