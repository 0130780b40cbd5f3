"""The comparison of a call's results with the expected values, and its tolerances."""
