"""The versioned result file, and the comparison of two results."""
