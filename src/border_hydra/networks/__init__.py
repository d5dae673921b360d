"""Networks: MLPs, the Atari CNN, the Gaussian actor and MultiCritic."""
