"""`xbench tune` searches each target's options and variants, then measures the best afresh."""
