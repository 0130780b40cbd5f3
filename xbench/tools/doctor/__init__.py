"""What is installed here, and whether this machine is fit to measure on."""
