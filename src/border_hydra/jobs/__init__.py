"""From a config and a folder to a result: planning, building, training and resuming."""
