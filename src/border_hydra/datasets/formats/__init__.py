"""One reader for each format that a dataset can be stored in. To add a format, see `registry.py`."""
