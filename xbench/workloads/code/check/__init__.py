"""The check that each contender computes what the baseline does."""
