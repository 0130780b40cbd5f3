"""`xbench race`: the engine, the check and the reports, for the user's own code."""
