"""The machine: what it is, how busy, how fast, and which run has it."""
