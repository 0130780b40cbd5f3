"""Runs the user's Equinox model in a race."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from inspect import Parameter, signature
from typing import Any

import equinox as eqx
import jax

from xbench.plugin import Bound, Model, ModelWeight, Unsupported, Use, Watcher
from xbench_jax.arrays import numpy_values
from xbench_jax.equinox_weights import with_layout
from xbench_jax.flax_weights import Path, is_float
from xbench_jax.nnx_calls import intercepted
from xbench_jax.scripts import weights_as

# xbench supplies these arguments itself, if the model takes them.
_SUPPLIED_ARGUMENTS = ("key", "state")
_SCRIPT = """
def call(weights, *args, **kwargs):
    def once(named):
        return eqx.combine(weights, rest)(**named{own}){first}

    return {once}({{**dict(zip({names!r}, args)), **kwargs}})"""


def _path(keys: Any) -> Path:
    return tuple(jax.tree_util.keystr([key], simple=True) for key in keys)


def _modules(tree: Any, path: Path = ()) -> dict[Path, Any]:
    """Return a module and all the modules within it, by path."""

    def is_child(node: Any) -> bool:
        return node is not tree and isinstance(node, eqx.Module)

    found = {path: tree}
    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=is_child):
        if is_child(node):
            found |= _modules(node, path + _path(keys))
    return found


def _owner(path: Path, modules: dict[Path, Any]) -> Path:
    """Return the path of the innermost module that contains the item at `path`."""
    return next(path[:n] for n in range(len(path) - 1, -1, -1) if path[:n] in modules)


class EquinoxModel(Model):
    """An Equinox module, or a pair of a module and its state, as a contender in a race."""

    framework = "jax"

    def __init__(self, code: Any) -> None:
        model, self._state = code if isinstance(code, tuple) else (code, None)
        super().__init__(model)
        self._modules = _modules(model)
        flags = [m.inference for m in self._modules.values() if hasattr(m, "inference")]
        self.training = not (flags and all(flags))
        self.holds_modes = bool(flags)
        self._parameters = signature(model.__call__).parameters
        # Equinox's layers take one sample, so most models need a `vmap` over the batch.
        self._mapped = False

    def signature(self) -> Callable[..., Any]:
        def model() -> None: ...

        kept = [one for one in self._parameters.values() if one.name not in _SUPPLIED_ARGUMENTS]
        model.__signature__ = signature(self.code.__call__).replace(parameters=kept)  # type: ignore[attr-defined]
        return model

    def build(self, args: Any, kwargs: Any) -> None:
        """Find out whether the model takes a batch, or needs a `vmap` over the samples."""

        def fits(mapped: bool, args: Any, kwargs: Any) -> bool:
            call = partial(self._call, self.code, self._state, jax.random.key(0), mapped)
            try:
                eqx.filter_eval_shape(call, args, kwargs)
            except (TypeError, ValueError, NameError, IndexError):
                return False
            return True

        # One more sample is added, as a batch whose size equals a layer's width would fit by
        # chance.
        batch = _batch_size(args, kwargs)
        longer = jax.tree.map(
            lambda x: jax.numpy.concatenate([x, x[:1]]) if _is_batched(x, batch) else x,
            (args, kwargs),
        )
        self._mapped = bool(batch) and not fits(False, *longer) and fits(True, args, kwargs)

    def _call(self, model: Any, state: Any, key: Any, mapped: bool, args: Any, kwargs: Any) -> Any:
        """Call the model, under `vmap` if `mapped`. Return the output and the new state."""

        def once(key: Any, args: Any, kwargs: Any) -> Any:
            own = {"key": key, "state": _copied(state)}
            wanted = [name for name in own if name in self._parameters and own[name] is not None]
            output = _call_with(model, self._parameters, args, {n: own[n] for n in wanted} | kwargs)
            return output if state is not None else (output, None)

        if not mapped:
            return once(key, args, kwargs)
        batch = _batch_size(args, kwargs)
        axes = jax.tree.map(lambda x: 0 if _is_batched(x, batch) else None, (args, kwargs))
        norms = (m for m in self._modules.values() if isinstance(m, eqx.nn.BatchNorm))
        name = next((norm.axis_name for norm in norms), None)
        over_batch = eqx.filter_vmap(
            once, in_axes=(0, *axes), out_axes=(eqx.if_array(0), None), axis_name=name
        )
        return over_batch(jax.random.split(key, batch), args, kwargs)

    @cached_property
    def _arrays(self) -> dict[str, tuple[Path, Any]]:
        """The model's floating-point arrays by dotted name, each with its path."""
        leaves = ((_path(keys), leaf) for keys, leaf in jax.tree.leaves_with_path(self.code))
        return {
            ".".join(path): (path, leaf)
            for path, leaf in leaves
            if eqx.is_array(leaf) and is_float(leaf)
        }

    def _state_arrays(self, state: Any) -> dict[str, tuple[Path, Any]]:
        """Return the arrays in an Equinox State by name, each with the path of its module."""
        found: dict[str, tuple[Path, Any]] = {}
        if state is None:
            return found
        for path, index in self._modules.items():
            if isinstance(index, eqx.nn.StateIndex):
                module = _owner(path, self._modules)
                values = jax.tree.leaves(state.get(index))
                names = [(*path, str(number)) for number in range(len(values))]
                if isinstance(self._modules[module], eqx.nn.BatchNorm) and len(values) == 2:
                    names = [(*module, "running_mean"), (*module, "running_var")]
                found |= {".".join(n): (module, v) for n, v in zip(names, values, strict=True)}
        return found

    def weights(self) -> Sequence[ModelWeight]:
        found = []
        for name, (path, array) in self._arrays.items():
            module = _owner(path, self._modules)
            parent = self._modules[_owner(module, self._modules)] if module else None
            plain = ModelWeight(name, module, array.shape, array.dtype.name, True)
            found.append(with_layout(plain, array, self._modules[module], parent))
        for name, (module, array) in self._state_arrays(self._state).items():
            if is_float(array):
                is_buffer = not isinstance(self._modules[module], eqx.nn.BatchNorm)
                shape, dtype = array.shape, array.dtype.name
                found.append(ModelWeight(name, module, shape, dtype, False, buffer=is_buffer))
        return found

    def read(self, name: str) -> Any:
        return numpy_values((self._arrays | self._state_arrays(self._state))[name][1])

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        if use.dtype.startswith("mixed_"):
            raise Unsupported("Equinox has no mixed mode; cast within the model")
        model = self.code if use.training else eqx.nn.inference_mode(self.code)
        if not use.dropout:
            model = jax.tree.map(_without_dropout, model, is_leaf=_is_dropout)
        flat, tree = jax.tree.flatten_with_path(_modules(model)[use.module])
        names = [".".join(use.module + _path(keys)) for keys, _ in flat]
        leaves = {
            name: adapter.to_device(values(name), use.dtype) if name in self._arrays else leaf
            for name, (_, leaf) in zip(names, flat, strict=True)
        }
        trainable = [w.name for w in self.weights() if w.trainable and w.name in leaves]
        stored, state_tree = jax.tree.flatten(None if use.module else self._state)
        named = {id(array): name for name, (_, array) in self._state_arrays(self._state).items()}
        stored = [
            adapter.to_device(values(named[id(array)]), use.dtype) if is_float(array) else array
            for array in stored
        ]

        def call(weights: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
            *held, key = state
            now = tree.unflatten((leaves | dict(zip(trainable, weights, strict=True))).values())
            if use.module:
                return now(*args, **kwargs), state
            key, drawn = jax.random.split(key) if self._needs_new_key(use) else (key, key)
            run = partial(self._call, now, state_tree.unflatten(held), drawn, self._mapped)
            output, new = _watched(now, use.watcher, partial(run, args, kwargs))
            return output, (*jax.tree.leaves(new), key)

        def tensors(state: Any) -> dict[str, Any]:
            held = self._state_arrays(state_tree.unflatten(state[:-1]))
            # A norm's flag for whether it has run yet is not a statistic.
            return {name: array for name, (_, array) in held.items() if array.dtype != bool}

        return Bound(
            call,
            pure=True,
            weights={name: leaves[name] for name in trainable},
            state=(*stored, adapter.random_key(use.seed)),
            tensors=tensors,
        )

    def script(self, use: Use) -> str:
        lines = ["import equinox as eqx", ""]
        lines.append("model, state = model" if self._state is not None else "state = None")
        if not use.training:
            lines.append("model = eqx.nn.inference_mode(model)")
        lines.append("weights, rest = eqx.partition(model, eqx.is_inexact_array)")
        own = {"key": "jax.random.key(0)", "state": "jax.tree.map(lambda x: x, state)"}
        given = [name for name in own if name in self._parameters]
        given = [name for name in given if name == "key" or self._state is not None]
        names = [name for name in self._parameters if name not in _SUPPLIED_ARGUMENTS]
        norms = (m for m in self._modules.values() if isinstance(m, eqx.nn.BatchNorm))
        axis = next((norm.axis_name for norm in norms), None)
        call = _SCRIPT.format(
            names=names,
            own="".join(f", {name}={own[name]}" for name in given),
            first="" if self._state is None else "[0]",
            once=f"eqx.filter_vmap(once, axis_name={axis!r})" if self._mapped else "once",
        )
        return "\n".join([*lines, weights_as(use.dtype), call])

    def _needs_new_key(self, use: Use) -> bool:
        """Return whether each call needs a new random key. Splitting a key costs time."""
        return use.training and self.training and "key" in self._parameters


def _call_with(model: Any, parameters: Any, args: Any, kwargs: Any) -> Any:
    """Call the model, naming the positional inputs if `state` or `key` comes between them."""
    plain = [p.name for p in parameters.values() if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    if set(plain[: len(args)]).isdisjoint(kwargs):
        return model(*args, **kwargs)
    free = (name for name in plain if name not in kwargs)
    return model(**dict(zip(free, args, strict=False)), **kwargs)


def _copied(state: Any) -> Any:
    """Return a new State with the same arrays, as a call invalidates the State that it gets."""
    return jax.tree.map(lambda array: array, state)


def _batch_size(args: Any, kwargs: Any) -> int:
    """Return the length of the first array among the arguments, or 0 if there is none."""
    arrays = (x for x in jax.tree.leaves((args, list(kwargs.values()))) if eqx.is_array(x))
    return next((len(array) for array in arrays if array.ndim), 0)


def _is_batched(value: Any, batch: int) -> bool:
    return bool(eqx.is_array(value) and value.shape[:1] == (batch,))


def _is_dropout(node: Any) -> bool:
    return isinstance(node, eqx.nn.Dropout)


def _without_dropout(node: Any) -> Any:
    return eqx.nn.Dropout(0.0, inference=True) if _is_dropout(node) else node


def _watched(model: Any, watcher: Watcher | None, run: Callable[[], Any]) -> Any:
    """Call `run`, and pass each call of the model's submodules through `watcher`, if there is
    one."""
    if not watcher:
        return run()
    modules = _modules(model)
    paths = {id(module): path for path, module in modules.items() if path}

    def around(module: Any, args: Any, kwargs: Any, plain: Callable[..., Any]) -> Any:
        path = paths.get(id(module))
        call = partial(plain, *args, **kwargs)
        return watcher.call(path, module, args, kwargs, call) if path else call()

    with intercepted(modules.values(), around):
        return run()
