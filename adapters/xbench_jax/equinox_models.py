"""An Equinox model in a race: a module, or a pair of a module and its state."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from inspect import Parameter, signature
from typing import Any

import equinox as eqx
import jax

from xbench.plugin import Bound, Model, ModelWeight, Unsupported, Use, Watcher
from xbench_jax.arrays import numpy_values
from xbench_jax.equinox_weights import laid_out
from xbench_jax.flax_weights import Path, is_float
from xbench_jax.nnx_calls import intercepted
from xbench_jax.scripts import weights_as

# xbench gives these to a model that takes them.
_OWN_ARGUMENTS = ("key", "state")
_SCRIPT = """
def call(weights, *args, **kwargs):
    def once(named):
        return eqx.combine(weights, rest)(**named{own}){first}

    return {once}({{**dict(zip({names!r}, args)), **kwargs}})"""


def _path(keys: Any) -> Path:
    return tuple(jax.tree_util.keystr([key], simple=True) for key in keys)


def _modules(tree: Any, path: Path = ()) -> dict[Path, Any]:
    def is_child(node: Any) -> bool:
        return node is not tree and isinstance(node, eqx.Module)

    found = {path: tree}
    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=is_child):
        if is_child(node):
            found |= _modules(node, path + _path(keys))
    return found


def _owner(path: Path, modules: dict[Path, Any]) -> Path:
    """The innermost module that holds whatever has this path."""
    return next(path[:n] for n in range(len(path) - 1, -1, -1) if path[:n] in modules)


class EquinoxModel(Model):
    framework = "jax"

    def __init__(self, code: Any) -> None:
        model, self._state = code if isinstance(code, tuple) else (code, None)
        super().__init__(model)
        self._modules = _modules(model)
        flags = [m.inference for m in self._modules.values() if hasattr(m, "inference")]
        self.training, self.holds_modes = not (flags and all(flags)), bool(flags)
        self._parameters = signature(model.__call__).parameters
        # Equinox's layers take one sample, so most models need a `vmap` over the batch.
        self._mapped = False

    def signature(self) -> Callable[..., Any]:
        def model() -> None: ...

        kept = [one for one in self._parameters.values() if one.name not in _OWN_ARGUMENTS]
        model.__signature__ = signature(self.code.__call__).replace(parameters=kept)  # type: ignore[attr-defined]
        return model

    def build(self, args: Any, kwargs: Any) -> None:
        def fits(mapped: bool, args: Any, kwargs: Any) -> bool:
            call = partial(self._call, self.code, self._state, jax.random.key(0), mapped)
            try:
                eqx.filter_eval_shape(call, args, kwargs)
            except (TypeError, ValueError, NameError, IndexError):
                return False
            return True

        # A batch that is as long as a layer is wide fits that layer by chance.
        batch = _batch(args, kwargs)
        longer = jax.tree.map(
            lambda x: jax.numpy.concatenate([x, x[:1]]) if _is_batched(x, batch) else x,
            (args, kwargs),
        )
        self._mapped = bool(batch) and not fits(False, *longer) and fits(True, args, kwargs)

    def _call(self, model: Any, state: Any, key: Any, mapped: bool, args: Any, kwargs: Any) -> Any:
        """Return the output and the new state."""

        def once(key: Any, args: Any, kwargs: Any) -> Any:
            own = {"key": key, "state": _copied(state)}
            wanted = [name for name in own if name in self._parameters and own[name] is not None]
            output = _call_with(model, self._parameters, args, {n: own[n] for n in wanted} | kwargs)
            return output if state is not None else (output, None)

        if not mapped:
            return once(key, args, kwargs)
        batch = _batch(args, kwargs)
        axes = jax.tree.map(lambda x: 0 if _is_batched(x, batch) else None, (args, kwargs))
        norms = (m for m in self._modules.values() if isinstance(m, eqx.nn.BatchNorm))
        name = next((norm.axis_name for norm in norms), None)
        over_batch = eqx.filter_vmap(
            once, in_axes=(0, *axes), out_axes=(eqx.if_array(0), None), axis_name=name
        )
        return over_batch(jax.random.split(key, batch), args, kwargs)

    @cached_property
    def _arrays(self) -> dict[str, tuple[Path, Any]]:
        leaves = ((_path(keys), leaf) for keys, leaf in jax.tree.leaves_with_path(self.code))
        return {
            ".".join(path): (path, leaf)
            for path, leaf in leaves
            if eqx.is_array(leaf) and is_float(leaf)
        }

    def _statistics(self, state: Any) -> dict[str, tuple[Path, Any]]:
        """What a state holds, by name, with the path of the module that each belongs to."""
        found: dict[str, tuple[Path, Any]] = {}
        for path, index in self._modules.items() if state is not None else ():
            if isinstance(index, eqx.nn.StateIndex):
                module, values = _owner(path, self._modules), jax.tree.leaves(state.get(index))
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
            found.append(laid_out(plain, array, self._modules[module], parent))
        for name, (module, array) in self._statistics(self._state).items():
            if is_float(array):
                is_own = not isinstance(self._modules[module], eqx.nn.BatchNorm)
                shape, dtype = array.shape, array.dtype.name
                found.append(ModelWeight(name, module, shape, dtype, False, buffer=is_own))
        return found

    def read(self, name: str) -> Any:
        return numpy_values((self._arrays | self._statistics(self._state))[name][1])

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
        named = {id(array): name for name, (_, array) in self._statistics(self._state).items()}
        stored = [
            adapter.to_device(values(named[id(array)]), use.dtype) if is_float(array) else array
            for array in stored
        ]

        def call(weights: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
            *held, key = state
            now = tree.unflatten((leaves | dict(zip(trainable, weights, strict=True))).values())
            if use.module:
                return now(*args, **kwargs), state
            key, drawn = jax.random.split(key) if self._draws(use) else (key, key)
            run = partial(self._call, now, state_tree.unflatten(held), drawn, self._mapped)
            output, new = _watched(now, use.watcher, partial(run, args, kwargs))
            return output, (*jax.tree.leaves(new), key)

        def tensors(state: Any) -> dict[str, Any]:
            held = self._statistics(state_tree.unflatten(state[:-1]))
            # Whether a norm has run yet is no statistic.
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
        names = [name for name in self._parameters if name not in _OWN_ARGUMENTS]
        norms = (m for m in self._modules.values() if isinstance(m, eqx.nn.BatchNorm))
        axis = next((norm.axis_name for norm in norms), None)
        call = _SCRIPT.format(
            names=names,
            own="".join(f", {name}={own[name]}" for name in given),
            first="" if self._state is None else "[0]",
            once=f"eqx.filter_vmap(once, axis_name={axis!r})" if self._mapped else "once",
        )
        return "\n".join([*lines, weights_as(use.dtype), call])

    def _draws(self, use: Use) -> bool:
        """Whether each call needs a new key, which costs time."""
        return use.training and self.training and "key" in self._parameters


def _call_with(model: Any, parameters: Any, args: Any, kwargs: Any) -> Any:
    """`state` and `key` may stand between the parameters that get the inputs."""
    plain = [p.name for p in parameters.values() if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    if set(plain[: len(args)]).isdisjoint(kwargs):
        return model(*args, **kwargs)
    free = (name for name in plain if name not in kwargs)
    return model(**dict(zip(free, args, strict=False)), **kwargs)


def _copied(state: Any) -> Any:
    """A call uses up the State that it is given."""
    return jax.tree.map(lambda array: array, state)


def _batch(args: Any, kwargs: Any) -> int:
    arrays = (x for x in jax.tree.leaves((args, list(kwargs.values()))) if eqx.is_array(x))
    return next((len(array) for array in arrays if array.ndim), 0)


def _is_batched(value: Any, batch: int) -> bool:
    return bool(eqx.is_array(value) and value.shape[:1] == (batch,))


def _is_dropout(node: Any) -> bool:
    return isinstance(node, eqx.nn.Dropout)


def _without_dropout(node: Any) -> Any:
    return eqx.nn.Dropout(0.0, inference=True) if _is_dropout(node) else node


def _watched(model: Any, watcher: Watcher | None, run: Callable[[], Any]) -> Any:
    if not watcher:
        return run()
    modules = _modules(model)
    paths = {id(module): path for path, module in modules.items() if path}

    def around(module: Any, args: Any, kwargs: Any, plain: Callable[..., Any]) -> Any:
        path, call = paths.get(id(module)), partial(plain, *args, **kwargs)
        return watcher.call(path, module, args, kwargs, call) if path else call()

    with intercepted(modules.values(), around):
        return run()
