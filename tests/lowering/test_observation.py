import numpy as np
import pytest

from tests.lowering.building import KERNELS, layer_case, toy
from xbench.lowering.observation import ReadOnlyGuard, observe
from xbench.lowering.runnable import Runnable
from xbench.lowering.work import WrongTensor


def call_once_and_check(kernels):
    runnable = Runnable(layer_case(op="tanh", input=[5]), toy(), kernels)
    guard = ReadOnlyGuard(runnable)
    observe(runnable)
    guard.require(1)


def test_a_kernel_may_read_its_input_but_not_write_to_it():
    call_once_and_check(KERNELS)
    with pytest.raises(WrongTensor, match="it writes to input, which it may only read"):
        call_once_and_check({"tanh": lambda x: np.tanh(x, out=x)})
