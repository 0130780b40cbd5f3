"""Run the command line as `python -m xbench`."""

from xbench.cli import main

main()
