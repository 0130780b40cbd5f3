"""Writes Python source that sets JAX up as a target does. Loading it does not import JAX."""

from collections.abc import Iterator, Mapping

from xbench.plugin import Model, Retuning, Script, Settings, Use
from xbench_jax.choices import OPTIONS, xla_flags

_TENSOR = """
def tensor(array, dtype, varies):
    if not isinstance(array, jax.Array):
        array = np.asarray(array.detach() if hasattr(array, "detach") else array)
    return jax.block_until_ready(jax.numpy.array(array, dtype))"""
_AS_WRITTEN = """
def run(args, kwargs, variables):
    jax.block_until_ready(leaves(consumed(call(*args, **kwargs))))"""
_FUNCTION = """
# Only arrays are traced. Other arguments stay as they are.
given, structure = jax.tree.flatten((args, kwargs))

def arrays_in(value):
    return [x for x in jax.tree.leaves(value) if isinstance(x, jax.Array)]

def forward(weights, arrays):
    taken = iter(arrays)
    filled = [next(taken) if isinstance(x, jax.Array) else x for x in given]
    args, kwargs = structure.unflatten(filled)
    return arrays_in(leaves(consumed(call({weights}*args, **kwargs))))
"""
_FORWARD = """
program = {jit}(forward)

def run(args, kwargs, variables):
    jax.block_until_ready(program(weights, arrays_in((args, kwargs))))"""
_STEP = """
varies = [any(x is one for one in variables) for x in arrays_in((args, kwargs))]

def differentiable(weights, variables, arrays):
    taken = iter(variables)
    outputs = forward(weights, [next(taken) if v else x for v, x in zip(varies, arrays)])
    return [y for y in outputs if jax.numpy.issubdtype(y.dtype, jax.numpy.inexact)]

def step(weights, arrays, gradients):
    variables = [x for v, x in zip(varies, arrays) if v]
    outputs, pullback = jax.vjp(lambda w, v: differentiable(w, v, arrays), weights, variables)
    return outputs, pullback(gradients)

arrays = arrays_in((args, kwargs))
forms = jax.eval_shape(differentiable, weights, [x for v, x in zip(varies, arrays) if v], arrays)
gradients = [tensor(normal(y.shape), y.dtype, False) for y in forms]
program = {jit}(step)

def run(args, kwargs, variables):
    jax.block_until_ready(program(weights, arrays_in((args, kwargs)), gradients))"""


def _environment_lines(changes: Mapping[str, str]) -> Iterator[str]:
    """Yield lines of source that set the environment variables that XLA reads when it starts."""
    options = {one.name: changes[one.name] for one in OPTIONS if one.name in changes}
    if flags := " ".join(xla_flags(options)):
        yield f'os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " {flags}"'
    if "threads" in changes:
        yield f'os.environ["PJRT_NPROC"] = "{int(changes["threads"])}"'


def _precision_line(tf32: bool) -> str:
    precision = "tensorfloat32" if tf32 else "highest"
    return f'jax.config.update("jax_default_matmul_precision", "{precision}")'


def program_lines(retuning: Retuning) -> list[str]:
    """Return the lines that apply tuned settings to the user's own JAX program."""
    changes, name = retuning.changes, retuning.name
    lines: list[str] = []
    if variables := list(_environment_lines(changes)):
        lines += ["# Before JAX is imported:", "import os", *variables]
    if "tf32" in changes:
        lines.append(_precision_line(retuning.settings.tf32))
    if "dtype" in changes:
        lines.append(f"# Convert the weights and the floating-point inputs to {changes['dtype']}.")
    if changes.get("mode") == "eager":
        lines.append("# Leave out jax.jit.")
    elif "mode" in changes:
        wrap = "# Wrap the function that calls the model in jax.jit."
        lines.append(wrap if retuning.is_model else f"{name} = jax.jit({name})")
    return lines


def script(model: Model, use: Use, settings: Settings, has_64_bits: bool) -> Script:
    """Return JAX's part of a repro script for the user's own code."""
    start = [*_environment_lines(settings.options), "import jax", ""]
    if has_64_bits:
        start.append('jax.config.update("jax_enable_x64", True)')
    if settings.device != "cpu":
        device = f"jax.devices({settings.device_kind!r})[{settings.device_index}]"
        start += [
            f'jax.config.update("jax_default_device", {device})',
            _precision_line(settings.tf32),
        ]
    run = [model.script(use)]
    is_eager = settings.mode == "eager"
    if not (model.framework or use.step) and (is_eager or model.compiled):
        run.append(_AS_WRITTEN)
    else:
        run.append(_FUNCTION.format(weights="weights, " if model.framework else ""))
        run.append((_STEP if use.step else _FORWARD).format(jit="" if is_eager else "jax.jit"))
    return Script("\n".join([*start, _TENSOR]), "\n".join(run))


def weights_as(dtype: str) -> str:
    """Return a line of source that converts a script's `weights` to `dtype`."""
    return f"weights = jax.tree.map(lambda weight: weight.astype({dtype!r}), weights)"
