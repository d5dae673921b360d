"""Takes a config and a folder to a result, by planning, building, and training or resuming a run."""
