"""`xbench bisect`: find the commits or the releases at which speed changed."""
