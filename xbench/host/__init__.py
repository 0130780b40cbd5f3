"""The machine that xbench runs on: its description, load, speed, lock, scratch folder and git."""
