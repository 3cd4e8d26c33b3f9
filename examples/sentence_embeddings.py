"""Rank sentences against a query with all-MiniLM-L6-v2, a BERT encoder written as formulas and built once.

    pip install "tvmlite[embeddings]"
    python examples/sentence_embeddings.py "How do I bake bread?" "Knead the dough." "The train is late."
    python examples/sentence_embeddings.py --tokens 8 32 128 384

The weights come from huggingface.co. With no arguments, a small model with random weights runs, and needs no network.
"""

import argparse
import json
import sys
import time
import timeit
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tvmlite
from tvmlite import te, topi
from tvmlite.runtime import num_threads

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make a program run faster?"
SENTENCES = [
    "The soup needs a little more salt.",
    "Profile the code, and then speed up its hottest loop.",
    "She ran the marathon in under three hours.",
    "A compiler can turn a loop into vector instructions.",
]


class Config(NamedTuple):
    """The sizes of a BERT model, under their names in its config.json."""

    vocab_size: int
    max_position_embeddings: int
    type_vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int
    layer_norm_eps: float


SMALL = Config(256, 512, 2, 32, 64, 4, 1, 1e-12)


# The model


def attention(Q, K, V, heads):
    """softmax(Q K' / sqrt(size)) V for each head. A head owns `size` neighbouring columns of Q, K and V."""
    tokens, size = Q.shape[0], int(Q.shape[1]) // heads
    c, j = te.reduce_axis((0, size), "c"), te.reduce_axis((0, tokens), "j")
    rows, pairs = (heads, tokens), (heads, tokens, tokens)
    Dot = te.compute(pairs, lambda h, i, k: te.sum(Q[i, h * size + c] * K[k, h * size + c], axis=c), name="dot")
    Score = te.compute(pairs, lambda h, i, k: Dot[h, i, k] * size**-0.5, name="score")
    Top = te.compute(rows, lambda h, i: te.max(Score[h, i, j], axis=j), name="top")
    Exp = te.compute(pairs, lambda h, i, k: te.exp(Score[h, i, k] - Top[h, i]), name="exp")
    Total = te.compute(rows, lambda h, i: te.sum(Exp[h, i, j], axis=j), name="total")
    Share = te.compute(pairs, lambda h, i, k: Exp[h, i, k] / Total[h, i], name="share")
    Mixed = te.compute((*rows, size), lambda h, i, d: te.sum(Share[h, i, j] * V[j, h * size + d], axis=j), name="mixed")
    return te.compute(Q.shape, lambda i, d: Mixed[d // size, i, d % size], name="joined")


def encoder(config):
    """The function from any number of token ids to an embedding of length 1. Weights have their checkpoint's names."""
    weights, width = [], config.hidden_size

    def weight(name, *shape):
        weights.append(te.placeholder(shape, name=name.replace(".", "_")))
        return weights[-1]

    def linear(X, name, size):
        return topi.nn.dense(X, weight(f"{name}.weight", size, X.shape[1]), weight(f"{name}.bias", size))

    def norm(X, name):
        gamma, beta = weight(f"{name}.LayerNorm.weight", width), weight(f"{name}.LayerNorm.bias", width)
        return topi.nn.layer_norm(X, gamma, beta, [1], config.layer_norm_eps)

    Ids = te.placeholder((tokens := te.var("tokens"),), "int32", name="ids")
    Words = weight("embeddings.word_embeddings.weight", config.vocab_size, width)
    Positions = weight("embeddings.position_embeddings.weight", config.max_position_embeddings, width)
    Types = weight("embeddings.token_type_embeddings.weight", config.type_vocab_size, width)
    X = norm(topi.take(Words, Ids, axis=0) + Types[0, :] + Positions[:tokens], "embeddings")
    for layer in [f"encoder.layer.{n}" for n in range(config.num_hidden_layers)]:
        Q, K, V = (linear(X, f"{layer}.attention.self.{part}", width) for part in ("query", "key", "value"))
        Attended = attention(Q, K, V, config.num_attention_heads)
        X = norm(linear(Attended, f"{layer}.attention.output.dense", width) + X, f"{layer}.attention.output")
        Inner = topi.nn.gelu(linear(X, f"{layer}.intermediate.dense", config.intermediate_size))
        X = norm(linear(Inner, f"{layer}.output.dense", width) + X, f"{layer}.output")
    Sum = topi.sum(X, axis=0)  # it points the same way as the mean
    return te.create_prim_func([Ids, *weights, Sum * topi.rsqrt(Sum @ Sum)])


def build(config, weights):
    """A callable from token ids to their embedding. It is compiled once, for any number of tokens."""
    func = encoder(config)
    named = {name.replace(".", "_"): array for name, array in weights.items()}
    constants = {buffer.name: named[buffer.name] for buffer in func.buffers[1:-1]}
    return tvmlite.jit(func, constants=constants, sizes={"tokens": [8, 32, 128, 384]})


# Its weights and tokenizer


def pretrained():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer, Truncation

    def read(name):
        return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))

    sizes, tokenizer = read("config.json"), Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    config = Config(*[sizes[field] for field in Config._fields])
    tokenizer.padding = None  # the kernel takes any length
    tokenizer.truncation = Truncation(max_length=read("sentence_bert_config.json")["max_seq_length"])
    encode = tokenizer.compile().encode
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    return config, weights, lambda text: np.int32(encode(text).ids)


def untrained(config):
    """Random weights, and a token for each byte."""
    random = np.random.default_rng(0)
    shapes = {buffer.name: topi.get_const_tuple(buffer.shape) for buffer in encoder(config).buffers[1:-1]}
    weights = {name: random.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    return config, weights, lambda text: np.int32([0, *text.encode()][: config.max_position_embeddings])


# The same model in other libraries


def in_pytorch(config, weights):
    import torch
    import torch.nn.functional as F

    torch.set_num_threads(num_threads())
    w = {name: torch.from_numpy(array) for name, array in weights.items()}

    def linear(x, name):
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x, name):
        gamma, beta = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return F.layer_norm(x, gamma.shape, gamma, beta, config.layer_norm_eps)

    def by_head(x):
        return x.view(1, len(x), config.num_attention_heads, -1).transpose(1, 2)

    @torch.inference_mode()
    def embed(ids):
        words, types, positions = (w[f"embeddings.{k}_embeddings.weight"] for k in ("word", "token_type", "position"))
        x = norm(F.embedding(torch.from_numpy(ids), words) + types[0] + positions[: len(ids)], "embeddings")
        for layer in [f"encoder.layer.{n}" for n in range(config.num_hidden_layers)]:
            q, k, v = (by_head(linear(x, f"{layer}.attention.self.{part}")) for part in ("query", "key", "value"))
            attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape)
            x = norm(linear(attended, f"{layer}.attention.output.dense") + x, f"{layer}.attention.output")
            inner = F.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(linear(inner, f"{layer}.output.dense") + x, f"{layer}.output")
        return F.normalize(x.sum(0), dim=0).numpy()

    return embed


def in_onnx_runtime():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = num_threads()
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"), options)

    def embed(ids):
        row = ids[None].astype("int64")
        inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        total = session.run(None, inputs)[0][0].sum(0)
        return total / np.linalg.norm(total)

    return embed


def print_times(models, inputs):
    """Each model's best time on each input, and how far the others' embeddings are from the first model's."""
    print(f"\nThe best of 20 calls on {num_threads()} thread(s):")
    print("tokens", *[f"{name:>14}" for name in models], "  largest difference")
    for ids in inputs:
        ours, *others = [embed(ids) for embed in models.values()]
        times = [min(timeit.repeat(partial(embed, ids), number=1, repeat=20)) for embed in models.values()]
        difference = f"{np.abs(np.array(others) - ours).max():.1e}" if others else "-"
        print(f"{len(ids):6}", *[f"{seconds * 1e3:11.2f} ms" for seconds in times], f"{difference:>20}")


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--tokens", nargs="+", type=int, metavar="N", help="time these lengths in place of the query's")
    parser.add_argument("--random", action="store_true", help="use a small model with random weights")
    options = parser.parse_args(arguments or ["--random"])
    if options.random:
        print(f"The weights are random, so the ranking means nothing. Give a query to use {MODEL}.")
    elif not all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers"))):
        parser.error('the pretrained model needs pip install "tvmlite[embeddings]"')
    config, weights, tokenize = untrained(SMALL) if options.random else pretrained()
    if not all(0 < count <= config.max_position_embeddings for count in options.tokens or ()):
        parser.error(f"the model takes 1 to {config.max_position_embeddings} tokens")

    start = time.perf_counter()
    embed = build(config, weights)
    query = embed(ids := tokenize(options.query))
    print(f"The first embedding took {time.perf_counter() - start:.1f} s, with the build.\n\n{options.query}")
    for score, sentence in sorted([(embed(tokenize(text)) @ query, text) for text in options.sentences], reverse=True):
        print(f"{score:7.3f}  {sentence}")

    models = {"tvmlite": embed}
    if not options.random and find_spec("torch"):
        models["PyTorch"] = in_pytorch(config, weights)
    if not options.random and find_spec("onnxruntime"):
        models["ONNX Runtime"] = in_onnx_runtime()
    print_times(models, [np.resize(ids, count) for count in options.tokens or [len(ids)]])


if __name__ == "__main__":
    main(sys.argv[1:])
