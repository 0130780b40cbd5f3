"""The start of every measurement: wait for the machine's lock, and start the targets."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from xbench.engine.options import Options
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workers.pool import ServerPool
from xbench.engine.workload import Workload
from xbench.host.lock import exclusive_use
from xbench.plugin.discovery import Plugins
from xbench.results.schema import Document
from xbench.spec.targets import Target


@dataclass(frozen=True)
class Listener:
    """The callbacks through which a run reports messages, progress and partial results."""

    say: Callable[[str], None] = lambda text: None
    # This is called with the next step, and the seconds left if they can be guessed.
    progress: Callable[[str, float | None], None] = lambda text, left: None
    # This is called now and then with the unfinished result.
    results: Callable[[Document], None] | None = None


@contextmanager
def start_up(
    targets: Iterable[Target],
    plugins: Plugins,
    options: Options,
    listener: Listener,
    workload: Workload | None = None,
    pool: ServerPool | None = None,
) -> Iterator[Fleet]:
    """Lock the machine, make a scratch folder, and yield the started targets. End them on exit."""
    # NumPy's threads spin after each reference, and would stall the calls that are timed next.
    with exclusive_use(listener.say) as scratch, threadpool_limits(1, "blas"):
        listener.progress("starting", None)
        echo = listener.say if options.verbose else None
        code = workload.worker_code(scratch) if workload else {}
        with Fleet(plugins, scratch, options.timeout, echo, code, pool) as fleet:
            fleet.start(targets)
            yield fleet
