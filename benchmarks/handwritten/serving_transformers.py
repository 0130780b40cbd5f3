"""A decoding step of the same size in `transformers`, with a static cache."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

from benchmarks import handwritten as sizes
from benchmarks.handwritten import EARLIER_TOKENS, Calls


def decode() -> Calls:
    config = LlamaConfig(
        vocab_size=sizes.VOCABULARY,
        hidden_size=sizes.FEATURES,
        intermediate_size=sizes.HIDDEN,
        num_hidden_layers=sizes.DEPTH,
        num_attention_heads=sizes.HEADS,
        num_key_value_heads=sizes.KV_HEADS,
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config).eval()
    cache = StaticCache(config=config, max_cache_len=EARLIER_TOKENS + 1)
    with torch.inference_mode():
        model(torch.arange(EARLIER_TOKENS)[None], past_key_values=cache, logits_to_keep=1)
    token, position = torch.tensor([[7]]), torch.tensor([[EARLIER_TOKENS]])

    def step() -> torch.Tensor:
        for layer in cache.layers:  # so that each call writes the same position
            layer.cumulative_length.fill_(EARLIER_TOKENS)
        return model(token, position_ids=position, past_key_values=cache).logits

    yield "decode", "forward", torch.inference_mode()(step)
