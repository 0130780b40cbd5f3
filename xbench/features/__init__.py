"""Features on top of the engine. None imports another."""
