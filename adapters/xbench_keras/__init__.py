"""The Keras plugin, which races Keras models on any backend. Loading it does not import Keras."""

import sys

from xbench.plugin import Model, hookimpl

XBENCH_API = 1


@hookimpl
def xbench_model(model: object) -> Model | None:
    # If this is a Keras model, Keras is already imported.
    if not isinstance(model, getattr(sys.modules.get("keras"), "Layer", ())):
        return None
    from xbench_keras.models import KerasModel

    return KerasModel(model)
