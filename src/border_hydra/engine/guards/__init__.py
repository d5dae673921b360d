"""Keeps compiled and packed updates equal to eager ones, whatever the user's code reads or changes."""
