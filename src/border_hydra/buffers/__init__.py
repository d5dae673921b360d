"""Where collected steps are kept and batches are sampled: replay, hindsight replay and rollouts."""
