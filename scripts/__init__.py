"""The scripts that write the documentation pages which are derived from the code."""
