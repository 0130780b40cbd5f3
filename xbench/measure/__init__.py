"""Plan a run, check and time it in worker processes, and turn the samples into rows."""
