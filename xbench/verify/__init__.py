"""The one comparison of results with what they should be, and its limits."""
