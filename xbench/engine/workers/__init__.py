"""The processes that hold a framework: a server per target, and a fresh worker per round."""
