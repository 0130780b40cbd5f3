"""Explain a race: time by source line, and the lines in which two contenders differ."""
