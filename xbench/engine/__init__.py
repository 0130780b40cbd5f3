"""The engine, which checks and times any workload. `run.Run` is the entry point."""
