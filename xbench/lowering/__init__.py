"""From a graph and an adapter to the one call that is checked and timed."""
