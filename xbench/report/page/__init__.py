"""The HTML report: one offline page for a result."""
