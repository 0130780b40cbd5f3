"""What changed between two results, or between the targets of one."""
