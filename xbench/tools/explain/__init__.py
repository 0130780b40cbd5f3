"""`xbench explain` measures why the rows that make up a gap in speed differ between targets."""
