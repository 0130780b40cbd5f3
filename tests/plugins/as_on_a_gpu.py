"""Send the adapters down their paths for GPUs, with stand-ins for the kernels that need one.

The stand-ins read cuDNN's vector of weights as JAX's and torch's own code lays it out.
"""

import numpy as np

from xbench.plugin import hookimpl


def for_torch():
    from xbench_torch.kernels import transformers

    transformers._lacks_shared_heads = lambda *operands: True
    return {"attention": transformers.attention}


def for_jax():
    from jax.experimental import rnn

    from xbench_jax.kernels import recurrent, transformers

    def lstm(x, h, c, flat, lengths, features, units, layers, dropout, both):
        weights = rnn.unpack_lstm_weights(flat, features, units, layers, both)
        return rnn.lstm_ref(x, h, c, *weights, lengths, features, units, layers, dropout, both)

    rnn.lstm = lstm
    recurrent.has_cudnn = transformers.has_cudnn = lambda: True
    return {"lstm": recurrent.lstm}


def for_tensorflow():
    from types import SimpleNamespace

    import tensorflow as tf
    import torch

    from xbench_tensorflow.kernels import recurrent

    def cudnn(input, input_h, input_c, params, rnn_mode):
        x, h, c, flat = (torch.tensor(np.array(t)) for t in (input, input_h, input_c, params))
        kind, _, bend = rnn_mode.partition("_")
        options = {"nonlinearity": bend} if bend else {}
        layer = getattr(torch.nn, kind.upper())(x.shape[2], h.shape[2], **options)
        torch.nn.utils.vector_to_parameters(flat, layer.parameters())
        with torch.no_grad():
            y, last = layer(x, (h, c) if kind == "lstm" else h)
        return SimpleNamespace(
            output=tf.constant(y.numpy()), output_c=tf.constant(last[-1].numpy())
        )

    tf.raw_ops.CudnnRNN, recurrent._has_cudnn = cudnn, lambda x, mode: True
    return {"lstm": recurrent.lstm}


@hookimpl
def xbench_kernels(framework):
    return globals()[f"for_{framework}"]()
