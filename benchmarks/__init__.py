"""Scripts that measure xbench itself. Run each as `python -m benchmarks.NAME`."""
