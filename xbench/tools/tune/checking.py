"""Check a layer once for all targets that run it in the same way."""

from collections.abc import Sequence
from dataclasses import replace

from xbench.engine.records import Record
from xbench.engine.workers.client import Client
from xbench.lowering.case import Case
from xbench.plugin.discovery import Plugins
from xbench.plugin.variants import in_force
from xbench.spec.targets import Target
from xbench.workloads.suite.checking import SuiteChecker

Checked = dict[tuple[str, str], Record]


class SharedChecker(SuiteChecker):
    """Checks a suite's layers, and shares each outcome among the targets that run the layer with
    the same settings and variants."""

    def __init__(self, clients: Sequence[Client], plugins: Plugins, checked: Checked) -> None:
        super().__init__(clients)
        self._plugins = plugins
        self._layers = checked

    def _layer_key(self, target: Target, case: Case) -> tuple[str, str]:
        declared = self._plugins.variants(target.framework)
        used = [variant.name for _, _, variant in in_force(target.variants, declared, case.graph)]
        return repr((replace(target, id="", variants={}), used)), case.key

    def has_passed(self, target: Target, layer: Case) -> bool:
        record = self._layers.get(self._layer_key(target, layer))
        return record is not None and record.status == "ok"
