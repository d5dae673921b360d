"""Hydra imports these modules on every start, so they import the rest only when they are used."""
