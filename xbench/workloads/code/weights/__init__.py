"""How the models of a race come to run on the same weights."""
