"""Profile a contender by the lines of its source code."""
