"""The part of a race that runs in a contender's worker."""
