"""Runs the user's Flax Linen model in a race."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from xbench.plugin import Bound, Model, ModelWeight, Unsupported, Use
from xbench_jax.arrays import numpy_values
from xbench_jax.flax_weights import Path, describe_weight, is_float
from xbench_jax.scripts import weights_as
from xbench_jax.switches import switches, with_switches, without_switches

# The collections whose values come from training.
_LEARNED_COLLECTIONS = ("params", "batch_stats")
_SCRIPT_INIT = """model = model[0] if isinstance(model, tuple) else model
state = model.init(jax.random.key(0), *args, **{{**{switches!r}, **kwargs}})"""
_SCRIPT = """{given}
state = dict(state)
weights = state.pop("params", {{}})
{convert}

def call(weights, *args, **kwargs):
    variables, rngs = {{"params": weights, **state}}, {{"params": jax.random.key(0)}}
    kwargs = {{**{switches!r}, **kwargs}}
    return model.apply(variables, *args, rngs=rngs, mutable=list(state), **kwargs)[0]"""


class LinenModel(Model):
    """A Flax Linen module as a contender in a race. The module may be unbound, bound, or paired
    with its variables."""

    framework = "jax"

    def __init__(self, code: Any) -> None:
        if not isinstance(code, tuple):
            code = code.unbind() if code.scope else (code, None)
        super().__init__(code[0])
        self._given_variables = code[1]
        self._modules: dict[Path, Any] = {}
        self._called_modules: dict[Path, Any] = {}
        # Each key is a variable's collection followed by its path.
        self._variables: dict[Path, Any] = {}

    def signature(self) -> Callable[..., Any]:
        return without_switches(self.code.__call__)

    def build(self, args: Any, kwargs: Any) -> None:
        def note(run: Any, args: Any, kwargs: Any, context: Any) -> Any:
            self._modules.setdefault(tuple(context.module.path), context.module.clone(name=None))
            return run(*args, **kwargs)

        call = self.code.__call__
        kwargs = with_switches(switches(call, False), call, args, kwargs)
        init = partial(self.code.init, jax.random.key(0), *args, **kwargs)
        with nn.intercept_methods(note):
            if self._given_variables is None:
                variables = init()
            else:
                jax.eval_shape(init)
                variables = (
                    self._given_variables
                    if "params" in self._given_variables
                    else {"params": self._given_variables}
                )
        self._variables = flatten_dict(nn.unbox(variables))

    def weights(self) -> Sequence[ModelWeight]:
        return [
            replace(
                describe_weight(key[1:], value, key[0] == "params", self._modules),
                name=_name(key),
                buffer=key[0] not in _LEARNED_COLLECTIONS,
            )
            for key, value in self._variables.items()
            if is_float(value)
        ]

    def read(self, name: str) -> Any:
        return numpy_values(next(v for key, v in self._variables.items() if _name(key) == name))

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        if use.dtype.startswith("mixed_"):
            raise Unsupported("Flax has no mixed mode; give the model's layers a dtype")
        depth = len(use.module)
        held = {}
        trainable = {}
        for key, value in self._variables.items():
            if key[1 : depth + 1] == use.module:
                inner = (key[0], *key[depth + 1 :])
                # Flax keeps running statistics in float32, whatever the weights are.
                dtype = "float32" if key[0] != "params" and use.dtype != "float64" else use.dtype
                held[inner] = (
                    adapter.to_device(values(_name(key)), dtype) if is_float(value) else value
                )
                if key[0] == "params":
                    trainable[_name(key)] = inner
        others = [key for key in held if key[0] != "params"]
        module = self._called_modules[use.module] if use.module else self.code
        mode_switches = {} if use.module else switches(self.code.__call__, use.training)
        mutable = sorted({key[0] for key in others})

        def call(weights: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
            *stored, key = state
            flat = dict(zip([*trainable.values(), *others], [*weights, *stored], strict=True))
            key, drawn = jax.random.split(key) if use.training else (key, key)
            with nn.intercept_methods(partial(self._intercept, use)):
                output, changed = module.apply(
                    unflatten_dict(flat),
                    *args,
                    rngs={"params": drawn},
                    mutable=mutable,
                    **with_switches(mode_switches, module.__call__, args, kwargs),
                )
            new = flatten_dict(changed)
            return output, (*(new[k].astype(flat[k].dtype) for k in others), key)

        state = (*(held[key] for key in others), adapter.random_key(use.seed))
        return Bound(
            call,
            pure=True,
            weights={n: held[k] for n, k in trainable.items()},
            state=state,
            tensors=lambda state: dict(zip(map(_name, others), state, strict=False)),
        )

    def script(self, use: Use) -> str:
        call = self.code.__call__
        if self._given_variables is None:
            given = _SCRIPT_INIT.format(switches=switches(call, False))
        else:
            given = "model, state = model if isinstance(model, tuple) else model.unbind()"
            if "params" not in self._given_variables:
                given += "\nstate = {'params': state}"
        mode_switches = switches(call, use.training)
        return _SCRIPT.format(given=given, convert=weights_as(use.dtype), switches=mode_switches)

    def _intercept(self, use: Use, run: Any, args: Any, kwargs: Any, context: Any) -> Any:
        """Run one method of a Linen module, applying the dropout setting and watcher of `use`."""
        module, path = context.module, tuple(context.module.path)
        if context.method_name != "__call__":
            return run(*args, **kwargs)
        call = partial(run, *args, **kwargs)
        if use.watcher:  # A compact module makes its children anew in each call, to suit its mode.
            self._called_modules[path] = module.clone(name=None, _deep_clone=True)
        if not use.dropout and isinstance(module, nn.Dropout):
            call = partial(lambda inputs, *others, **named: inputs, *args, **kwargs)
        elif not use.dropout and isinstance(module, nn.MultiHeadDotProductAttention):
            # This changes nothing of the user's, as `apply` made the module for this one call.
            object.__setattr__(module, "dropout_rate", 0.0)
        if use.watcher and path:
            return use.watcher.call(path, module, args, kwargs, call)
        return call()


def _name(key: Path) -> str:
    """Return a variable's dotted name. It starts with the collection unless that is a learned
    one."""
    return ".".join(key[1:] if key[0] in _LEARNED_COLLECTIONS else key)
