"""Replay buffers, dataset readers and the dataset writer."""
