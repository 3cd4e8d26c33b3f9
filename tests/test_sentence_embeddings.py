"""The encoder of examples/sentence_embeddings.py, with small random weights, against NumPy."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from tvmlite.error import TVMError

example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "sentence_embeddings.py"))


def reference(config, weights, ids):
    w = {name: array.astype("float64") for name, array in weights.items()}

    def linear(x, name):
        return x @ w[f"{name}_weight"].T + w[f"{name}_bias"]

    def norm(x, name):
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config.layer_norm_eps)
        return normal * w[f"{name}_LayerNorm_weight"] + w[f"{name}_LayerNorm_bias"]

    words, types, positions = (w[f"embeddings_{kind}_embeddings_weight"] for kind in ("word", "token_type", "position"))
    x = norm(words[ids] + types[0] + positions[: len(ids)], "embeddings")
    for layer in [f"encoder_layer_{n}" for n in range(config.num_hidden_layers)]:
        parts = [linear(x, f"{layer}_attention_self_{part}") for part in ("query", "key", "value")]
        heads = zip(*[np.split(part, config.num_attention_heads, 1) for part in parts], strict=True)
        attended = [(e := np.exp(q @ k.T / math.sqrt(q.shape[1]))) @ v / e.sum(1, keepdims=True) for q, k, v in heads]
        x = norm(linear(np.hstack(attended), f"{layer}_attention_output_dense") + x, f"{layer}_attention_output")
        inner = linear(x, f"{layer}_intermediate_dense")
        inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = norm(linear(inner, f"{layer}_output_dense") + x, f"{layer}_output")
    return x.mean(0) / np.linalg.norm(x.mean(0))


def test_one_build_embeds_any_number_of_tokens():
    config, weights, _ = example["untrained"](example["SMALL"]._replace(num_hidden_layers=2))
    embed = example["build"](config, weights)
    for count in (1, 7, 150):
        ids = np.random.default_rng(count).integers(config.vocab_size, size=count, dtype="int32")
        np.testing.assert_allclose(embed(ids), reference(config, weights, ids), atol=1e-5)
    with pytest.raises(TVMError, match="position_embeddings"):
        embed(np.zeros(config.max_position_embeddings + 1, "int32"))
