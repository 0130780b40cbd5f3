"""What the charts show, as plain data: gaps, curves and histories."""
