"""From suites, in YAML or in code, to resolved benchmarks. Every error names its place."""
