"""The Keras plugin: its models in a race, on any backend. Loading it does not import Keras."""

import sys

from xbench.plugin import Model, hookimpl

XBENCH_API = 1


@hookimpl
def xbench_model(model: object) -> Model | None:
    # Whoever holds a Keras model has imported Keras.
    if not isinstance(model, getattr(sys.modules.get("keras"), "Layer", ())):
        return None
    from xbench_keras.models import KerasModel

    return KerasModel(model)
