"""What the engine can measure: suites, and the user's own code."""
