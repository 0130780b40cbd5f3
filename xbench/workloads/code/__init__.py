"""The user's own functions and models as a workload, which `xbench race` measures."""
