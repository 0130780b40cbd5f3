"""`xbench doctor` reports what is installed, and whether this machine is fit to measure on."""
