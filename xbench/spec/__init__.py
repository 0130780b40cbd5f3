"""Turn suites, in YAML or in code, into resolved benchmarks. Every error names its place."""
