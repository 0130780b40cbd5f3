"""Keep a call's input tensors on the device, and restore any that the call overwrites."""

from collections.abc import Collection
from typing import Any

from xbench.errors import InputError, Unsupported, one_line
from xbench.plugin.arrays import Arrays
from xbench.workloads.code.nesting import named_arrays
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.worker.drawing import DrawnArguments, DrawnArray

# If a call changes at most this share of an array, as of a cache, the array is not restored.
# Writing all of it anew would evict the processor's caches, which the user's own loop does not.
SMALL_CHANGE = 0.1
_RARE_DTYPES = ("float8", "float4", "complex32")


class Operands:
    """A call's input tensors on the device, and the args and kwargs that hold them."""

    def __init__(self, arrays: Arrays, drawn: DrawnArguments, trial: Trial) -> None:
        self._arrays, self._trial, self._effects = arrays, trial, trial.effects
        self.drawn = drawn
        self.tensors = [self._make_tensor(array) for array in drawn.arrays]
        self._rebuild_arguments()

    def varies(self, array: DrawnArray) -> bool:
        """Return whether the call's phase takes the gradient of this input."""
        return array.varies and self._trial.phase.has_input_gradients

    def _make_tensor(self, array: DrawnArray) -> Any:
        try:
            tensor = self._arrays.make(array.host)
        except (Unsupported, TypeError, AttributeError, KeyError, NotImplementedError) as error:
            cause = str(error) if isinstance(error, Unsupported) else one_line(error)
            raise InputError(
                f"the argument {array.name} ({array.host.dtype}) cannot be made in this framework: "
                f"{cause}; give another kind of array, or choose another target"
            ) from None
        return self._mark_for_gradient(array, tensor)

    def _mark_for_gradient(self, array: DrawnArray, tensor: Any) -> Any:
        """Mark a tensor as requiring a gradient, if the phase or the user's own code takes one."""
        for_the_code = array.host.requires_grad or (
            array.varies and self._trial.autograd == "inputs"
        )
        if self.varies(array) or (for_the_code and self._arrays.by_reference):
            return self._arrays.variable(tensor)
        return tensor

    def _write_tensor(self, array: DrawnArray, tensor: Any) -> Any:
        """Write an array's values into `tensor`, or into a new tensor if that is impossible."""
        if self._arrays.is_deleted(tensor):
            return self._make_tensor(array)
        if self._arrays.gradient_of(tensor) is not None:
            self._arrays.set_gradient(tensor, None)
        new = self._arrays.write(tensor, array.host)
        return tensor if new is tensor else self._mark_for_gradient(array, new)

    def _needs_copy(self, array: DrawnArray) -> bool:
        """Return whether the code must get a copy of this input, since autograd forbids writing to
        a tensor whose gradient is wanted."""
        overwritten = array.name in self._effects.overwritten
        return overwritten and self.varies(array) and self._arrays.by_reference

    def _rebuild_arguments(self) -> None:
        """Rebuild the args and kwargs around the current tensors."""
        pairs = zip(self.drawn.arrays, self.tensors, strict=True)
        given = [self._arrays.copy(t) if self._needs_copy(array) else t for array, t in pairs]
        self.filled = self.drawn.fill(given)

    def refill(self, drawn: DrawnArguments) -> None:
        """Load other values into the tensors, in the same buffers if they fit."""
        if drawn.fits(self.drawn):
            self.tensors = list(map(self._write_tensor, drawn.arrays, self.tensors))
        else:
            self.tensors = list(map(self._make_tensor, drawn.arrays))
        self.drawn = drawn
        self._rebuild_arguments()

    def continue_with(self, drawn: DrawnArguments, keep: Collection[str]) -> None:
        """Write the values of `drawn` into the argument tensors, for the next call of a sequence.
        The arrays named in `keep` are left as the last call changed them."""
        if not drawn.fits(self.drawn):
            drawn = self.drawn
        before = list(self.tensors)
        for index, array in enumerate(drawn.arrays):
            if array.name not in keep or self._arrays.is_deleted(before[index]):
                self.tensors[index] = self._write_tensor(array, before[index])
        self.drawn = drawn
        replaced = any(new is not old for new, old in zip(self.tensors, before, strict=True))
        if replaced or any(map(self._needs_copy, drawn.arrays)):
            self._rebuild_arguments()

    def _is_renewed(self, array: DrawnArray) -> bool:
        share = self._effects.overwritten.get(array.name)
        return share is not None and (share > SMALL_CHANGE or self._effects.rewind == "all")

    @property
    def needs_renewal(self) -> bool:
        """True if a call spoils its inputs, so that they must be restored before the next one."""
        arrays = self.drawn.arrays
        overwritten = any(self._is_renewed(array) or self._needs_copy(array) for array in arrays)
        return overwritten or bool(self._effects.consumed) or self._effects.spoils_arguments

    def renew(self, output: Any) -> None:
        """Restore the inputs that the last call spoiled. `output` is that call's output, or
        None."""
        replaced = self._effects.spoils_arguments
        outputs = dict(named_arrays(output)) if self._effects.consumed else {}
        for index, (array, old) in enumerate(zip(self.drawn.arrays, self.tensors, strict=True)):
            if self._needs_copy(array):
                replaced = True
            elif self._is_renewed(array):
                self.tensors[index] = self._write_tensor(array, old)
            elif self._arrays.is_deleted(old):
                successor = self._effects.consumed.get(array.name)
                self.tensors[index] = (
                    outputs[successor] if successor in outputs else self._make_tensor(array)
                )
            replaced |= self.tensors[index] is not old
        if replaced:
            self._rebuild_arguments()
        self._arrays.adapter.sync(tuple(self.tensors))

    @property
    def unchanged(self) -> dict[str, Any]:
        """The tensors that no call has been seen to change, by name."""
        changing = {*self._effects.overwritten, *self._effects.consumed}
        pairs = zip(self.drawn.arrays, self.tensors, strict=True)
        return {array.name: tensor for array, tensor in pairs if array.name not in changing}

    @property
    def read_only(self) -> dict[str, Any]:
        """The tensors that no call changes and that any adapter can read, by name."""
        hosts = {array.name: array.host for array in self.drawn.arrays}
        return {
            name: tensor
            for name, tensor in self.unchanged.items()
            if hosts[name].layout == "dense" and not hosts[name].dtype.startswith(_RARE_DTYPES)
        }
