"""A Ray head without CPUs, on loopback. It writes its address to a file, and lasts until its
standard input closes."""

import sys
from pathlib import Path

from xbench.engine.cluster.connection import local_cluster

with local_cluster(num_cpus=0) as address:
    Path(sys.argv[1]).write_text(address)
    sys.stdin.read()
