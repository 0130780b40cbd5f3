"""Runs the user's Flax NNX model in a race."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
from flax import nnx

from xbench.plugin import Bound, Model, ModelWeight, Unsupported, Use, Watcher
from xbench_jax.arrays import numpy_values
from xbench_jax.flax_weights import Path, describe_weight, is_float
from xbench_jax.nnx_calls import intercepted
from xbench_jax.scripts import weights_as
from xbench_jax.switches import switches, with_switches, without_switches

_SCRIPT = """
def call(weights, *args, **kwargs):
    return nnx.merge(graph, weights, state, copy=True)(*args, **{{**{switches!r}, **kwargs}})"""


def _modules(model: Any) -> dict[Path, Any]:
    return {tuple(map(str, path)): module for path, module in nnx.iter_modules(model)}


def _variables(model: Any) -> dict[Path, Any]:
    nodes = nnx.iter_graph(model)
    return {tuple(map(str, path)): v for path, v in nodes if isinstance(v, nnx.Variable)}


class NnxModel(Model):
    """A Flax NNX module as a contender in a race. It is called as a pure function of its state."""

    framework = "jax"

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        # These are the flags that `eval` sets.
        kinds = {nnx.Dropout: "deterministic", nnx.BatchNorm: "use_running_average"}
        flags = [getattr(m, kinds[type(m)]) for m in _modules(code).values() if type(m) in kinds]
        self.training = not (flags and all(flags))
        self.holds_modes = bool(flags) and not switches(code.__call__, True)

    def signature(self) -> Callable[..., Any]:
        return without_switches(self.code.__call__)

    @cached_property
    def _float_variables(self) -> dict[str, Any]:
        """The model's floating-point variables, by dotted name."""
        found = {".".join(path): v for path, v in _variables(self.code).items()}
        return {name: v for name, v in found.items() if is_float(v.get_value())}

    def weights(self) -> Sequence[ModelWeight]:
        modules = _modules(self.code)
        return [
            replace(
                describe_weight(
                    path, variable.get_value(), isinstance(variable, nnx.Param), modules
                ),
                buffer=not isinstance(variable, nnx.Param | nnx.BatchStat),
            )
            for path, variable in _variables(self.code).items()
            if ".".join(path) in self._float_variables
        ]

    def read(self, name: str) -> Any:
        return numpy_values(self._float_variables[name].get_value())

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        if use.dtype.startswith("mixed_"):
            raise Unsupported("Flax has no mixed mode; give the model's layers a dtype")
        original = _modules(self.code)[use.module]
        model = nnx.clone(original)
        if not use.training:
            model.eval()
        for module in _modules(model).values():
            # Flax's attention leaves this flag unset until `train` or `eval` is called.
            if getattr(module, "deterministic", False) is None:
                module.deterministic = not self.training
        if not use.dropout:
            for module in _modules(model).values():
                if "dropout_rate" in vars(module):
                    module.dropout_rate = 0.0
                if isinstance(module, nnx.Dropout) and "rate" in vars(module):
                    module.rate = 0.0
        names = {id(variable): name for name, variable in self._float_variables.items()}
        copies = _variables(model)
        trainable = {}
        for path, variable in _variables(original).items():
            copy, value = copies[path], variable.get_value()
            if isinstance(variable, nnx.RngKey):
                copy.set_value(jax.random.fold_in(value, use.seed) if not value.shape else value)
            elif name := names.get(id(variable)):
                # Flax keeps running statistics in float32, whatever the weights are.
                wide = isinstance(variable, nnx.BatchStat) and use.dtype != "float64"
                copy.set_value(adapter.to_device(values(name), "float32" if wide else use.dtype))
                if isinstance(variable, nnx.Param):
                    trainable[id(copy.get_value())] = name
        graph, parameters, rest = nnx.split(model, nnx.Param, ...)
        weights, weights_tree = jax.tree.flatten(parameters)
        state, state_tree = jax.tree.flatten(rest)
        mode_switches = {} if use.module else switches(self.code.__call__, use.training)

        def call(weights: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
            trees = weights_tree.unflatten(weights), state_tree.unflatten(state)
            model = nnx.merge(graph, *trees, copy=True)
            output = _watched(
                model, use.watcher, args, with_switches(mode_switches, model, args, kwargs)
            )
            new = jax.tree.leaves(nnx.state(model, nnx.Not((nnx.Param, nnx.Intermediate))))
            return output, tuple(_in_dtype_of(a, b) for a, b in zip(new, state, strict=True))

        named = {trainable.get(id(weight), f"#{n}"): weight for n, weight in enumerate(weights)}

        def tensors(state: Any) -> dict[str, Any]:
            stored = nnx.to_flat_state(state_tree.unflatten(state))
            return {
                ".".join(map(str, path)): variable.get_value()
                for path, variable in stored
                if isinstance(variable, nnx.Variable) and not isinstance(variable, nnx.RngState)
            }

        return Bound(call, pure=True, weights=named, state=tuple(state), tensors=tensors)

    def script(self, use: Use) -> str:
        mode = f"model.set_attributes(deterministic={not self.training}, raise_if_not_found=False)"
        modules = _modules(self.code).values()
        has_unset_flag = any(getattr(module, "deterministic", False) is None for module in modules)
        lines = ["from flax import nnx", ""]
        if has_unset_flag or not use.training:
            lines.append(mode if use.training else "model.eval()")
        lines += ["graph, weights, state = nnx.split(model, nnx.Param, ...)", weights_as(use.dtype)]
        mode_switches = switches(self.code.__call__, use.training)
        return "\n".join([*lines, _SCRIPT.format(switches=mode_switches)])


def _in_dtype_of(new: Any, old: Any) -> Any:
    """Return `new` in the dtype of `old`, if that is floating point."""
    return new.astype(old.dtype) if is_float(old) else new


def _watched(model: Any, watcher: Watcher | None, args: Any, kwargs: Any) -> Any:
    """Call the model, and pass each call of its submodules through `watcher`, if there is one."""
    if not watcher:
        return model(*args, **kwargs)
    modules = _modules(model)
    paths = {id(module): path for path, module in modules.items() if path}

    def around(module: Any, args: Any, kwargs: Any, plain: Callable[..., Any]) -> Any:
        path = paths.get(id(module))
        run = partial(plain, *args, **kwargs)
        return watcher.call(path, module, args, kwargs, run) if path else run()

    with intercepted(modules.values(), around):
        return model(*args, **kwargs)
