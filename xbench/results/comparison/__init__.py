"""Find what changed between two results, or between the targets of one result."""
