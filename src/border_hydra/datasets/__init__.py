"""Loading offline data as transitions, and collecting new datasets."""
