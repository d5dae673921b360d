"""Population-based training as a sweep: its search space, its jobs and its winner."""
