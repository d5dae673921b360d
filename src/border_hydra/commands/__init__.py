"""Implements the `border-hydra` program, with one module for each command."""
