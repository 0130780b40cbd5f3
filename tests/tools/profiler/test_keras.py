from contextlib import nullcontext, suppress

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.eager import backprop, context, imperative_grad, record

import xbench
from tests.tools.profiler.clock import CLOCK, backward_ops, clocked, totals
from xbench.errors import InputError
from xbench_tensorflow import profiling, profiling_tape
from xbench_tensorflow.profiling import KerasProbe
from xbench_tensorflow.profiling_tape import TapeHooks

X = tf.ones((2, 3))


def spend(x, cost):
    """Its gradient takes ten times as long as it does."""

    @tf.custom_gradient
    def function(x):
        def gradient(upstream):
            CLOCK.tick(10 * cost)
            return upstream

        CLOCK.tick(cost * tf.executing_eagerly())
        return x, gradient

    return function(x)


class Cost(keras.Layer):
    def __init__(self, name, cost, trainable=True):
        super().__init__(name=name, trainable=trainable)
        self.cost, self.weight = cost, self.add_weight((3,), "ones", trainable=trainable)

    def call(self, x):
        return spend(x * self.weight, self.cost)


class Net(keras.Model):
    def __init__(self, function, *children):
        super().__init__()
        self.function, self.parts = function, list(children)

    def call(self, x):
        return self.function(x, *self.parts)


def step(model, x=X):
    with tf.GradientTape() as tape:
        outputs = tf.nest.flatten(model(x, training=True))
        loss = spend(sum(tf.reduce_sum(y * y) for y in outputs) + sum(model.losses), 1000)
    return outputs, tape.gradient(loss, model.trainable_weights)


def trained(model):
    with clocked(KerasProbe(model)) as profile:
        step(model)
    return totals(profile)


def patched():
    return (
        keras.Layer.__call__,
        backprop._gradient_function,
        imperative_grad.imperative_grad,
        record.record_operation,
        record.record_operation_backprop_only,
        list(context.context().op_callbacks),
    )


def test_residual_branches_and_a_layer_called_twice():
    def forward(x, a, block, c):
        x = a(x)
        return spend(block(block(x)) + c(x), 8)

    block = keras.Sequential([Cost("b", 2)], name="block")
    assert trained(Net(forward, Cost("a", 1), block, Cost("c", 16))) == {
        "": (1, 29, 290),
        "a": (1, 1, 10),
        "block": (2, 4, 40),
        "block/b": (2, 4, 40),
        "c": (1, 16, 160),
    }


def test_each_ops_gradient_goes_to_the_layer_that_ran_it(tmp_path):
    x = keras.Input((3,))
    y = layers.Dense(3, use_bias=False, name="dense")(x)
    branches = [layers.ReLU(name="relu")(y), layers.Activation("tanh", name="tanh")(y)]
    model = keras.Model(x, layers.Add(name="add")(branches))
    with xbench.profile(model, trace=tmp_path / "t.json") as profile:
        step(model)
    ops = backward_ops(tmp_path / "t.json")
    assert {name: set(found) - {"ReadVariableOp"} for name, found in ops.items()} == {
        "add": {"AddV2"},
        "relu": {"Relu"},
        "tanh": {"Tanh"},
        "dense": {"MatMul"},
    }
    assert "2 samples" in str(profile)


@pytest.mark.parametrize("pack", [lambda a, b: (a, [b]), lambda a, b: {"a": a, "b": b}])
def test_structured_outputs(pack):
    model = Net(lambda x, a, b: pack(a(x), b(x)), Cost("a", 1), Cost("a", 2))
    assert trained(model) == {"": (1, 3, 30), "a": (1, 1, 10), "a#2": (1, 2, 20)}


def test_frozen_layers():
    model = keras.Sequential([Cost("a", 1, False), Cost("b", 2), Cost("c", 4, False)])
    assert trained(model) == {"": (1, 7, 60), "a": (1, 1, 0), "b": (1, 2, 20), "c": (1, 4, 40)}


def test_no_backward():
    model = keras.Sequential([Cost("a", 1)])
    with clocked(KerasProbe(model)) as profile:
        model(np.ones((4, 3), "float32"))
    assert totals(profile) == {"": (1, 1, 0), "a": (1, 1, 0)}
    assert profile.rows[0]["seconds_per_sample"] == 0.25


def test_work_around_the_model_is_not_the_models():
    model, other = keras.Sequential([Cost("a", 1)]), Cost("other", 100)
    with clocked(KerasProbe(model)) as profile, clocked(KerasProbe(other)) as others:
        with tf.GradientTape(persistent=True) as tape:
            loss = model(other(model(X)))
        for _ in range(2):
            tape.gradient(loss, model.trainable_weights)
            CLOCK.tick(5000)
    assert (totals(profile)[""], totals(others)[""]) == ((2, 2, 40), (1, 100, 2000))


def test_layers_made_by_the_first_call_join_the_tree():
    model = Net(lambda x, attend: attend(x, x), layers.MultiHeadAttention(1, 2, name="attend"))
    with xbench.profile(model) as profile:
        step(model, tf.ones((2, 3, 4)))
    calls, forward, backward = totals(profile)["attend/query"]
    assert calls == 1 and forward > 0 and backward > 0


def test_outputs_gradients_and_state_are_unchanged():
    def run(watch):
        keras.utils.set_random_seed(0)
        ids = keras.Input((3,), dtype="int32")
        x = layers.Embedding(5, 4, mask_zero=True)(ids)
        dense = layers.Dense(4, "relu", activity_regularizer="l2")
        y = layers.Dropout(0.5)(layers.BatchNormalization()(dense(dense(x))))
        model = keras.Model(ids, layers.GlobalAveragePooling1D()(layers.Add()([x, y])))
        with watch(model):
            outputs, gradients = step(model, tf.constant([[1, 2, 0], [3, 4, 1]]))
        assert isinstance(gradients[0], tf.IndexedSlices)
        return [tf.convert_to_tensor(value) for value in (*outputs, *gradients, *model.weights)]

    for got, expected in zip(run(xbench.profile), run(nullcontext), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_everything_is_left_as_it_was_found(error):
    failing = []

    def forward(x, a):
        x = a(x)
        if any(failing):
            raise error
        return x

    model = Net(forward, Cost("a", 1))
    step(model)
    failing.append(error)
    before = patched(), [set(vars(layer)) for layer in model._flatten_layers()]
    with pytest.raises(error) if error else nullcontext(), clocked(KerasProbe(model)) as profile:
        step(model)
    assert (patched(), [set(vars(layer)) for layer in model._flatten_layers()]) == before
    assert totals(profile)["a"] == (1, 1, 0 if error else 10)


def test_ops_are_remembered_only_while_a_tape_holds_them(monkeypatch, tmp_path):
    made = []
    monkeypatch.setattr(profiling, "TapeHooks", lambda r: made.append(TapeHooks(r)) or made[0])
    model = Net(lambda x, a: a(x) + tf.add_n([x * i for i in range(50)]), layers.Dense(3, name="a"))
    with xbench.profile(model, trace=tmp_path / "t.json"):
        with tf.GradientTape() as early:
            loss = model(X)
        for _ in range(30):
            with tf.GradientTape():
                model(X)
        early.gradient(loss, model.trainable_weights)
    assert len(made[0]._owners) < 500
    assert "MatMul" in backward_ops(tmp_path / "t.json")["a"]


@pytest.mark.parametrize("eager", [True, False])
def test_fit(eager):
    model = keras.Sequential([keras.Input((3,)), Cost("a", 1)])
    model.compile("sgd", "mse", run_eagerly=eager)
    refused = pytest.raises(InputError, match="run_eagerly=True")
    with nullcontext() if eager else refused, clocked(KerasProbe(model)) as profile:
        model.fit(np.ones((4, 3)), np.ones((4, 3)), batch_size=2, verbose=0)
    if eager:
        assert totals(profile)["a"] == (2, 2, 20)


def test_compiled_models_never_give_a_tree():
    model = keras.Sequential([layers.Dense(3)])
    model(X)
    with pytest.raises(InputError, match="not its class, a function or a compiled function"):
        xbench.profile(tf.function(model))

    refused = pytest.raises(InputError, match="ran inside a tf")
    with refused, xbench.profile(model) as profile, suppress(Exception):
        tf.function(model)(X)
    with pytest.raises(InputError, match="ran inside a tf"):
        _ = profile.rows

    traced = tf.function(model)
    traced(X)
    with pytest.warns(UserWarning, match="compiled"), xbench.profile(model):
        traced(X)

    model.layers[0].call = tf.function(model.layers[0].call)
    with pytest.raises(InputError, match="is compiled by tf"):
        xbench.profile(model)


def test_a_tensorflow_whose_tape_cannot_be_followed_is_refused(monkeypatch):
    monkeypatch.setattr(profiling_tape, "_ops_shown_to", lambda callback: nullcontext())
    monkeypatch.setattr(profiling, "tape_is_observable", profiling.tape_is_observable.__wrapped__)
    with pytest.raises(InputError, match="which op a gradient belongs to"):
        xbench.profile(Cost("a", 1))
