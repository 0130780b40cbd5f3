"""Faults of stock frameworks that `honesty` and `mutation` met. No script here uses xbench."""
