"""Check what a target computed against the float64 reference."""
