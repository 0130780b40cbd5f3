"""A result as HTML: one self-contained page, or a table in a notebook."""
