"""What the contenders of a race are called with."""
