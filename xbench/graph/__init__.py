"""A resolved network: every shape known, every default explicit."""
