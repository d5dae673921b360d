"""What all agents share: the base class, batches, scaling, the policy and the weight files."""
