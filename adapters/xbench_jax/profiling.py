from xbench.plugin import Probe


class NnxProbe(Probe): ...
