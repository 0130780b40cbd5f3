"""Build cases and run them in this process, on the NumPy adapter of tests/plugins/toy.py."""

import numpy as np

from tests.plugins.toy import Toy
from xbench import Layer, Network, Suite
from xbench.graph.phase import Phase
from xbench.graph.reference import Reference
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS
from xbench.plugin import Settings
from xbench.spec.resolve import resolve

LAYOUTS = ["channels_first", "channels_last"]


def _graph(benchmark):
    return resolve(Suite(benchmarks=[benchmark]), BUILTIN_OPS)[0][0].graph


def layer_case(phase=Phase.FORWARD, **layer):
    return Case(_graph(Layer(name="layer", batch=2, **layer)), phase)


def network_case(layers, input, phase=Phase.FORWARD):
    return Case(_graph(Network(name="net", input=input, layers=layers, batch=2)), phase)


def pointwise_conv2d(x, *, weight, bias, channels_last):
    if channels_last:
        return np.einsum("nhwc,fc->nhwf", x, weight[:, :, 0, 0]) + bias
    return np.einsum("nchw,fc->nfhw", x, weight[:, :, 0, 0]) + bias[:, None, None]


def reshape(x, *, output_shape):
    return x.reshape(output_shape)


KERNELS = {
    **Toy.kernels,
    "conv2d": pointwise_conv2d,
    "flatten": reshape,
    "reshape": reshape,
    "transpose": lambda x, *, axes: x.transpose(axes),
    "add": lambda x, y: x + y,
}


def toy(layout="channels_last", kind=Toy):
    return kind(Settings("eager", layout=layout))


def assert_is_reference(output, case):
    expected = Reference.of(case.values).output
    assert expected.dtype == np.float64
    assert expected.std() > 0.01
    np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-5)
