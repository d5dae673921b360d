"""Fitted Q evaluation: estimating a policy's return from a dataset alone."""
