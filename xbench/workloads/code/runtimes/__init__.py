"""Export models to inference run-times, and compare each export with its source model."""
