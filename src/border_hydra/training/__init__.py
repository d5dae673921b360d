"""A run in progress: its members, collection, the loop and the callbacks."""
