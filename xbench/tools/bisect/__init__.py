"""`xbench bisect` finds the commits or the releases at which speed changed."""
