"""xbench tune: search each target's options and variants, then measure the best afresh."""
