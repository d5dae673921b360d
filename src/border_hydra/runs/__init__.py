"""Writes run folders and reads them back."""
