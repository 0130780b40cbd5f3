"""Build the arguments that the contenders of a race are called with."""
