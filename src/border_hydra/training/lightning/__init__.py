"""What lets a run be fitted by Lightning's Trainer, with Lightning's hooks, flags and loggers."""
