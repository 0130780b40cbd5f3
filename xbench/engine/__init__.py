"""Check and time any workload. `run.Run` is the entry point."""
