"""Commands that build on the engine. None imports another."""
