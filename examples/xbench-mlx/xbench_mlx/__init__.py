"""The MLX plugin. Every xbench command loads this file, so it imports no framework."""

from xbench.plugin import Framework, Gap, hookimpl

XBENCH_API = 1

GAPS = (
    Gap(reason="MLX's images are channels-last", layouts=("channels_first",)),
    Gap(reason="this adapter leaves out 16-bit dtypes", dtypes=("bfloat16", "float16")),
    Gap(reason="MLX convolves float64 in float32", ops=("conv2d",), dtypes=("float64",)),
)


@hookimpl
def xbench_frameworks() -> list[Framework]:
    adapter = "xbench_mlx.adapter:MlxAdapter"
    return [Framework(name="mlx", adapter=adapter, devices=("cpu",), requires=("mlx",), gaps=GAPS)]
