"""The profiler, which times each module of a model inside the user's own loop."""
