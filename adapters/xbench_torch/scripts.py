"""Writes Python source that sets torch up as a target does. Loading it does not import torch."""

from collections.abc import Iterator, Mapping

from xbench.plugin import Model, Retuning, Script, Settings, Use

_ATTENTION_SWITCHES = {
    "flash": "flash",
    "math": "math",
    "efficient": "mem_efficient",
    "cudnn": "cudnn",
}
_TENSOR = """
def tensor(array, dtype, varies):
    made = array.detach() if torch.is_tensor(array) else torch.tensor(np.asarray(array))
    made = made.to({device!r}, dtype and getattr(torch, dtype), copy=True){layout}
    return made.requires_grad_(varies)"""
_CHANNELS_LAST = """
    if made.dim() == 4 and made.is_floating_point():
        made = made.contiguous(memory_format=torch.channels_last)"""
_FORWARD = """
def run(args, kwargs, variables):
    consumed(call(*args, **kwargs)){wait}"""
_STEP = """
def outputs_of(args, kwargs):
    found = leaves(consumed(call(*args, **kwargs)))
    return [y for y in found if torch.is_tensor(y) and y.requires_grad]

gradients = [torch.randn_like(y) for y in outputs_of(args, kwargs)]

def run(args, kwargs, variables):
    outputs = outputs_of(args, kwargs)
    torch.autograd.grad(outputs, [*variables, *weights], gradients, allow_unused=True){wait}"""


def _setting_lines(changes: Mapping[str, str]) -> Iterator[str]:
    """Yield a line of source for each changed setting that applies to the whole process."""
    if "threads" in changes:
        yield f"torch.set_num_threads({int(changes['threads'])})"
    if "onednn" in changes:
        yield f"torch.backends.mkldnn.enabled = {changes['onednn'] == 'true'}"
    if "tf32" in changes:
        for library in ("cuda.matmul", "cudnn"):
            yield f"torch.backends.{library}.allow_tf32 = {changes['tf32'] == 'true'}"
    if changes.get("attention_backend", "auto") != "auto":
        for backend, switch in _ATTENTION_SWITCHES.items():
            wanted = backend == changes["attention_backend"]
            yield f"torch.backends.cuda.enable_{switch}_sdp({wanted})"


def _compile_line(name: str, settings: Settings) -> str:
    mode = settings.options.get("compile_mode")
    return f"{name} = torch.compile({name}, dynamic=False{f', mode={mode!r}' if mode else ''})"


def _autocast_line(name: str, dtype: str, settings: Settings) -> str:
    kind = "cuda" if settings.device_kind == "rocm" else settings.device_kind
    return f"{name} = torch.autocast({kind!r}, torch.{dtype.removeprefix('mixed_')})({name})"


def program_lines(retuning: Retuning) -> list[str]:
    """Return the lines that apply tuned settings. They go after the user's model is made, and
    before its first call."""
    changes, name, settings = retuning.changes, retuning.name, retuning.settings
    lines = list(_setting_lines(changes))
    if "layout" in changes:
        last = settings.layout == "channels_last"
        layout = f"memory_format=torch.{'channels_last' if last else 'contiguous_format'}"
        if retuning.is_model:
            lines.append(f"{name} = {name}.to({layout})")
        lines += [f"{image} = {image}.contiguous({layout})" for image in retuning.images]
    dtype = changes.get("dtype", "")
    if dtype.startswith("mixed_"):
        lines.append(
            _autocast_line(f"{name}.forward" if retuning.is_model else name, dtype, settings)
        )
    elif dtype:
        if retuning.is_model:
            lines.append(f"{name} = {name}.to(torch.{dtype})")
        lines.append(f"# Convert each floating-point input with .to(torch.{dtype}).")
    if settings.mode == "compile" and changes.keys() & {"mode", "compile_mode"}:
        lines.append(_compile_line(name, settings))
    elif "mode" in changes:
        lines.append("# Leave out torch.compile.")
    return lines


def script(model: Model, use: Use, settings: Settings, device: str) -> Script:
    """Return torch's part of a repro script. `device` is the target's device, as torch names it."""
    on_cpu = device == "cpu"
    changes = {"threads": str(settings.threads), **settings.options}
    start = ["import torch", "", "torch.manual_seed(0)"]
    if not on_cpu:
        changes["tf32"] = str(settings.tf32).lower()
        start.append("torch.backends.cudnn.benchmark = True")
    layout = _CHANNELS_LAST if settings.layout == "channels_last" else ""
    start += [*_setting_lines(changes), _TENSOR.format(device=device, layout=layout)]

    run = []
    if isinstance(getattr(model.code, "training", None), bool):
        run.append(f"model.to({device!r})")
        if settings.layout == "channels_last":
            run.append("model.to(memory_format=torch.channels_last)")
    run += [model.script(use), f"torch.set_grad_enabled({use.gradients})"]
    if use.dtype.startswith("mixed_"):
        run.append(_autocast_line("call", use.dtype, settings))
    if settings.mode == "compile" and not model.compiled:
        run.append(_compile_line("call", settings))
    wait = "" if on_cpu else f"\n    torch.accelerator.synchronize({device!r})"
    run.append((_STEP if use.step else _FORWARD).format(wait=wait))
    return Script("\n".join(start), "\n".join(run))
