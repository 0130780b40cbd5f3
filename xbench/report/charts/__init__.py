"""The charts of a report. Import these modules late, since matplotlib is slow to import."""
