"""A Ray node of one CPU that joins the head at the given address. It stays on loopback, which
`ray start` cannot. It starts as `ray.cluster_utils` starts its nodes."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import wait_for_node

ports = ("min_worker_port", "max_worker_port", "node_manager_port", "dashboard_agent_listen_port")
parameters = RayParams(
    gcs_address=sys.argv[1],
    node_ip_address="127.0.0.1",
    num_cpus=1,
    num_gpus=0,
    object_store_memory=2**27,
    include_log_monitor=False,
    **dict.fromkeys(ports, 0),
)
node = Node(parameters, head=False)
wait_for_node(node.gcs_address, node.plasma_store_socket_name)
print("joined", flush=True)
signal.pause()
