"""Writes Python source that sets TensorFlow up as a target does, without importing TensorFlow."""

from collections.abc import Iterator, Mapping

from xbench.plugin import Model, Retuning, Script, Settings, Use

_TENSOR = """
def tensor(array, dtype, varies):
    if not tf.is_tensor(array):
        array = tf.constant(np.asarray(array.detach() if hasattr(array, "detach") else array))
    return tf.cast(array, dtype or array.dtype)"""
_FORWARD = """
def program(args, kwargs, variables):
    return [y for y in leaves(consumed(call(*args, **kwargs))) if tf.is_tensor(y)]"""
_STEP = """
def outputs_of(args, kwargs):
    found = leaves(consumed(call(*args, **kwargs)))
    return [y for y in found if tf.is_tensor(y) and y.dtype.is_floating]

gradients = [tensor(normal(y.shape), y.dtype, False) for y in outputs_of(args, kwargs)]
varies = [any(x is one for one in variables) for x in tf.nest.flatten((args, kwargs))]

def program(args, kwargs, variables):
    watched = [x for v, x in zip(varies, tf.nest.flatten((args, kwargs))) if v]
    with tf.GradientTape() as tape:
        tape.watch(watched)
        outputs = outputs_of(args, kwargs)
    return outputs, tape.gradient(outputs, [*watched, *weights], gradients)"""
_RUN = """
def run(args, kwargs, variables):
    program(args, kwargs, None){wait}"""


def _setting_lines(changes: Mapping[str, str]) -> Iterator[str]:
    """Yield a line of source for each changed setting that applies to the whole process."""
    if "threads" in changes:
        yield f"tf.config.threading.set_intra_op_parallelism_threads({int(changes['threads'])})"
    if changes.get("parallel_ops") == "false" or "threads" in changes:
        threads = 1 if changes.get("parallel_ops") == "false" else int(changes["threads"])
        yield f"tf.config.threading.set_inter_op_parallelism_threads({threads})"
    if "tf32" in changes:
        allowed = changes["tf32"] == "true"
        yield f"tf.config.experimental.enable_tensor_float_32_execution({allowed})"


def _compile_line(name: str, mode: str) -> str:
    return f"{name} = tf.function({name}, jit_compile={mode == 'compile'})"


def program_lines(retuning: Retuning) -> list[str]:
    """Return the lines that apply tuned settings to the user's own TensorFlow program."""
    changes = retuning.changes
    lines: list[str] = []
    if "onednn" in changes:
        switch = f'os.environ["TF_ENABLE_ONEDNN_OPTS"] = "{int(changes["onednn"] == "true")}"'
        lines += ["# Before TensorFlow is imported:", "import os", switch]
    if switches := list(_setting_lines(changes)):
        lines += ["# Before TensorFlow runs an op:", *switches]
    if "dtype" in changes:
        lines.append(f"# Build the model, and convert its inputs, in {changes['dtype']}.")
    if changes.get("mode") == "eager":
        lines.append("# Leave out tf.function.")
    elif "mode" in changes:
        lines.append(_compile_line(retuning.name, changes["mode"]))
    return lines


def script(model: Model, use: Use, settings: Settings) -> Script:
    """Return TensorFlow's part of a repro script for the user's own code."""
    changes = {"threads": str(settings.threads), "tf32": str(settings.tf32).lower()}
    on_cpu = settings.device == "cpu"
    visible = "[]" if on_cpu else f"tf.config.list_physical_devices('GPU')[{settings.device_index}]"
    start = ["import tensorflow as tf", "", f"tf.config.set_visible_devices({visible}, 'GPU')"]
    start += [*_setting_lines({**changes, **settings.options}), "tf.random.set_seed(0)", _TENSOR]
    run = [model.script(use), _STEP if use.step else _FORWARD]
    if settings.mode != "eager" and (use.step or not model.compiled):
        run += ["", _compile_line("program", settings.mode)]
    run.append(_RUN.format(wait="" if on_cpu else "\n    tf.test.experimental.sync_devices()"))
    return Script("\n".join(start), "\n".join(run))
