"""Make all the models of a race run on the same weights."""
