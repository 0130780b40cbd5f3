"""The error of a lower precision, and what is refused before any export."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from xbench.plugin import discovery
from xbench.workloads.code.runtimes.accuracy import Batches, accuracy_of
from xbench.workloads.code.trial import Operand, SavedArguments, Trial

SCORES = np.random.default_rng(0).standard_normal((16, 4, 10))
NOISE = np.random.default_rng(1).standard_normal(SCORES.shape)


def of(own, true=SCORES):
    return accuracy_of({"output": own}, {"output": true})


@given(st.floats(0, 0.4))
def test_noise_below_the_limit_is_measured_and_passes(size):
    found = of(SCORES + size * NOISE)
    assert found.error == pytest.approx(size, rel=0.1, abs=1e-12) and not found.lost


@pytest.mark.parametrize("own", [NOISE, 0 * SCORES, SCORES * np.nan, -SCORES])
def test_output_without_the_signal_is_lost(own):
    assert of(own).lost


def test_an_offset_does_not_hide_that_the_signal_is_lost():
    found = of(np.full(SCORES.shape, 1000.0), 1000 + SCORES)
    assert found.error < 0.002 and "depends on the input by 100%" in found.lost


def test_only_a_classifier_has_a_top_class():
    changed = SCORES.copy()
    changed[:4] = np.roll(changed[:4], 1, -1)
    assert of(changed).top1_agreement == 0.75
    assert of(SCORES[..., None, None], SCORES[..., None, None]).top1_agreement is None


@pytest.mark.parametrize("samples", [0, 32, 100])
def test_a_quantizer_is_tested_on_other_batches_than_it_was_calibrated_on(samples):
    origin = "data" if samples else "seeded"
    operand = Operand(name="x", shape=(8, 3), batched=True, origin=origin, samples=samples)
    batches = Batches(Trial(arguments=SavedArguments(operands=[operand])))
    assert set(batches.calibration).isdisjoint(batches.test) and len(batches.test) >= 2
    assert max(*batches.calibration, *batches.test) < (samples // 8 or 16)


@pytest.mark.parametrize("runtime", ["openvino", "executorch", "litert"])
def test_a_runtime_that_is_not_installed_names_the_command(runtime, monkeypatch):
    monkeypatch.setattr(discovery, "find_spec", lambda name: name == "torch")
    with pytest.raises(xbench.InputError, match=f"{runtime} is not installed; run: .* pip install"):
        xbench.race("missing.py:build", input=(3,), framework=f"torch,{runtime}")


@pytest.mark.parametrize("target", ["onnxruntime:quantize=int8", "openvino"])
def test_a_suite_is_neither_quantized_nor_exported_by_its_target(target):
    with pytest.raises(xbench.InputError, match="xbench race"):
        xbench.run("cifar10", target)
