"""Time a model of the user's, module by module, inside the user's own loop."""
