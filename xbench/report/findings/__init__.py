"""Analyses of results as plain data and sentences: gaps, sweep curves, histories and remarks."""
