"""The PyTorch plugin. Only workers import the adapter, and with it torch."""

from xbench.plugin import Framework, Gap, Settings, hookimpl

XBENCH_API = 1

_GAPS = (
    Gap(
        reason="torch.compile cannot trace torch's fused recurrent kernels",
        ops=("lstm", "gru"),
        modes=("compile",),
    ),
)


def _environment(settings: Settings) -> dict[str, str]:
    return {
        "TORCHINDUCTOR_CACHE_DIR": settings.cache,
        # A pool of compiler processes would keep running beside the clock.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [
        Framework(
            name="torch",
            aliases=("pytorch",),
            adapter="xbench_torch.adapter:TorchAdapter",
            modes=("eager", "compile"),
            requires=("torch",),
            gaps=_GAPS,
            environment=_environment,
            priority=30,
        )
    ]
