"""Runs the user's Keras 3 model in a race."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
from keras.src import backend

from xbench.plugin import Bound, DeclaredInput, Model, ModelWeight, Unsupported, Use, Watcher
from xbench_keras.weights import with_layout

Path = tuple[str, ...]


class KerasModel(Model):
    """A Keras 3 model or layer as a contender in a race, on whichever backend Keras is using."""

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        self.framework = keras.backend.backend()
        # A functional model takes all its inputs as one argument.
        self._is_functional = isinstance(code, keras.Function)

    def signature(self) -> Callable[..., Any]:
        if not self._is_functional:
            call: Callable[..., Any] = self.code.call
            return call
        return lambda *inputs, **named: None

    def inputs(self) -> Sequence[DeclaredInput]:
        tensors = getattr(self.code, "inputs", None) or ()
        return [(tensor.name, tensor.shape, tensor.dtype) for tensor in tensors]

    def _packed(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Return the arguments as the model takes them: as one structure, for a functional
        model."""
        if not self._is_functional:
            return args, kwargs
        given = keras.tree.flatten([args, list(kwargs.values())])
        wanted = self.code.inputs
        if kwargs.keys() == {tensor.name for tensor in wanted}:
            given = [kwargs[tensor.name] for tensor in wanted]
        return (keras.tree.pack_sequence_as(self.code._inputs_struct, given),), {}

    def build(self, args: Any, kwargs: Any) -> None:
        if not all(layer.built for layer in self.code._flatten_layers()):
            args, kwargs = self._packed(args, kwargs)
            self.code(*args, **kwargs)

    @cached_property
    def _layers(self) -> dict[Path, Any]:
        """The model and each layer within it, by path. A shared layer appears once."""
        found: dict[int, tuple[Path, Any]] = {}

        def visit(path: Path, layer: Any) -> None:
            found.setdefault(id(layer), (path, layer))
            attributes = {id(value): key for key, value in vars(layer).items() if key[0] != "_"}
            for child in layer._flatten_layers(include_self=False, recursive=False):
                # A Sequential lists the functional model that it builds of its own layers.
                if id(child) not in found and child is not getattr(layer, "_functional", None):
                    visit((*path, attributes.get(id(child), child.name)), child)

        visit((), self.code)
        return dict(found.values())

    @cached_property
    def _variables(self) -> dict[str, tuple[Path, Any]]:
        """The model's floating-point variables by unique name, each with its layer's path."""
        found: dict[str, tuple[Path, Any]] = {}
        for path, layer in self._layers.items():
            for variable in (*layer._trainable_variables, *layer._non_trainable_variables):
                known = any(variable is other for _, other in found.values())
                if "float" in variable.dtype and not known:
                    name = ".".join((*path, variable.name))
                    found[f"{name}#{len(found)}" if name in found else name] = path, variable
        return found

    def weights(self) -> Sequence[ModelWeight]:
        return [
            with_layout(
                ModelWeight(
                    name,
                    path,
                    tuple(v.shape),
                    v.dtype,
                    v.trainable,
                    buffer=_is_buffer(v, self._layers[path]),
                ),
                v.name,
                self._layers[path],
                self._layers[path[:-1]],
            )
            for name, (path, v) in self._variables.items()
        ]

    def read(self, name: str) -> Any:
        array = keras.ops.convert_to_numpy(self._variables[name][1])
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array

    @cached_property
    def _policies(self) -> dict[Path, Any]:
        """The dtype policy of each layer as the user built it, by path."""
        return {path: layer.dtype_policy for path, layer in self._layers.items()}

    def bind(self, adapter: Any, values: Callable[[str], Any], use: Use) -> Bound:
        self._set_dtype(use.dtype)
        layer = self._layers[use.module]
        inside = {id(variable) for variable in layer.variables}
        own = {name: v for name, (_, v) in self._variables.items() if id(v) in inside}
        for name, variable in own.items():
            variable.assign(np.array(values(name)))
        for number, variable in enumerate(layer.variables):
            if variable.name == "seed_generator_state":
                variable.assign([1000 * use.seed + number, 0])
        names = {id(variable): name for name, variable in own.items()}
        weights = {names[id(variable)]: variable.value for variable in layer.trainable_variables}
        mode = {"training": use.training} if layer._call_has_training_arg else {}

        def arguments(args: Any, kwargs: Any) -> tuple[Any, Any]:
            args, kwargs = (args, kwargs) if use.module else self._packed(args, kwargs)
            return args, mode | kwargs

        if self.framework == "jax":

            def pure(weights: Any, state: Any, /, *args: Any, **kwargs: Any) -> Any:
                args, kwargs = arguments(args, kwargs)
                output, state = layer.stateless_call(weights, state, *args, **kwargs)
                return output, tuple(state)

            state = tuple(variable.value for variable in layer.non_trainable_variables)
            held = [names.get(id(variable)) for variable in layer.non_trainable_variables]

            def tensors(state: Any) -> dict[str, Any]:
                return {name: value for name, value in zip(held, state, strict=True) if name}

            pure = self._in_context(pure, use)
            return Bound(pure, pure=True, weights=weights, state=state, tensors=tensors)

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = arguments(args, kwargs)
            return layer(*args, **kwargs)

        def restore() -> None:
            for name, variable in own.items():
                if not variable.trainable:
                    variable.assign(np.array(values(name)))

        # The backend's own wrapper sets its modes, such as whether torch records gradients.
        call = adapter.function_model(call).bind(adapter, values, use).call
        weights = weights if use.gradients else {}
        return Bound(
            self._in_context(call, use),
            weights=weights,
            restore=restore,
            tensors=lambda state: {name: variable.value for name, variable in own.items()},
        )

    def script(self, use: Use) -> str:
        lines = []
        if use.dtype not in (self._policies[()].name, self._policies[()].variable_dtype):
            lines += [
                "for layer in model._flatten_layers():",
                f"    layer.dtype_policy = {use.dtype!r}",
            ]
        inputs = "*args, **kwargs"
        if self._is_functional:
            inputs = "args[0]" if len(self.code.inputs) == 1 else "kwargs or list(args)"
        mode = f", training={use.training}" if self.code._call_has_training_arg else ""
        lines += [f"model({inputs})", "weights = [one.value for one in model.trainable_variables]"]
        if self.framework != "jax":
            return "\n".join(
                [*lines, "", "def call(*args, **kwargs):", f"    return model({inputs}{mode})"]
            )
        lines += ["state = [one.value for one in model.non_trainable_variables]", ""]
        call = f"    return model.stateless_call(weights, state, {inputs}{mode})[0]"
        return "\n".join([*lines, "def call(weights, *args, **kwargs):", call])

    def _set_dtype(self, dtype: str) -> None:
        """Make each layer compute in `dtype`. Variables keep their own dtype, and layers cast
        them."""
        if dtype == "float64" and self.framework != "tensorflow":
            raise Unsupported(f"Keras on {self.framework} computes much of float64 in float32")
        as_written = dtype in (self._policies[()].name, self._policies[()].variable_dtype)
        if not as_written and dtype in ("float16", "bfloat16"):
            raise Unsupported(f"its weights are not {dtype}; use mixed_{dtype}, or build it so")
        for path, layer in self._layers.items():
            layer._dtype_policy = self._policies[path] if as_written else keras.DTypePolicy(dtype)

    def _in_context(self, call: Callable[..., Any], use: Use) -> Callable[..., Any]:
        """Wrap `call` to turn dropout off and to report layer calls, where `use` asks for
        either."""

        def within(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as undo:
                if not use.dropout:
                    for module in (backend.random, keras.random):
                        undo.enter_context(patch.object(module, "dropout", _no_dropout))
                if use.watcher:
                    undo.enter_context(self._watched(use.watcher))
                return call(*args, **kwargs)

        return call if use.dropout and not use.watcher else within

    @contextmanager
    def _watched(self, watcher: Watcher) -> Iterator[None]:
        """Within the context, show `watcher` each layer's call and each fused activation's
        input."""
        paths = {id(layer): path for path, layer in self._layers.items()}
        plain = keras.Layer.__call__

        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = partial(plain, layer, *args, **kwargs)
            path = paths.get(id(layer))
            return watcher.call(path, layer, args, kwargs, run) if path else run()

        def noting(activation: Any, tensor: Any) -> Any:
            watcher.note(tensor)
            return activation(tensor)

        with ExitStack() as undo:
            undo.enter_context(patch.object(keras.Layer, "__call__", call))
            for layer in self._layers.values():
                if hasattr(layer, "kernel") and callable(fused := vars(layer).get("activation")):
                    undo.callback(vars(layer).update, activation=fused)
                    vars(layer)["activation"] = partial(noting, fused)
            yield


def _is_buffer(variable: Any, layer: Any) -> bool:
    """Return whether a variable is never learned and is no running statistic. A frozen layer's
    weights do not count, as Keras still lists them in `_trainable_variables`."""
    never_trained = any(variable is other for other in layer._non_trainable_variables)
    return never_trained and variable.name not in ("moving_mean", "moving_variance")


def _no_dropout(inputs: Any, *others: Any, **named: Any) -> Any:
    return inputs
