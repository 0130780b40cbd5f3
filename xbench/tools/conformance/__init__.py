"""One table of awkward cases that every adapter must pass."""
