"""Limits that keep a mistaken or hostile suite from costing minutes or gigabytes."""

FILE_BYTES = 4 * 2**20
# The depth of lists and mappings in a file, and of groups and blocks in a network.
NESTING = 100
# The number of values in a file, with aliases expanded.
VALUES = 150_000
NAME_LENGTH = 200
BENCHMARK_LAYERS = 50_000
SUITE_LAYERS = 200_000
SWEEP_POINTS = 10_000
VARIED_SHAPES = 256
TENSOR_VALUES = 2**36
