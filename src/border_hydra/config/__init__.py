"""Defines the config's typed schema and checks configs against it. Nothing here imports torch."""
