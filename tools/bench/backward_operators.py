"""Attention's backward pass in PyTorch: a float32 reference by autograd, and the peers."""

from collections.abc import Callable
from itertools import product

import attention_operators as forward
import torch
from attention_rows import LENGTH, LENGTHS
from operators import BACKENDS, Peer, Tensors
from rows import Row
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

GRADIENTS = ("d_q", "d_k", "d_v")


def prepare(row: Row, inputs: Tensors) -> None:
    forward.prepare_attention(row, inputs)
    for name, output in forward.attention(row, inputs).items():
        inputs[name].copy_(output)


def attention_backward(row: Row, inputs: Tensors) -> Tensors:
    """Of the given o. Its rounding shifts each row's d_o . o, as a gradient by lse would."""
    *qkv, given_o, d_o = (inputs[name].flatten(0, -3).float() for name in ("q", "k", "v", "o", "d_o"))
    sums = [torch.zeros_like(x) for x in qkv]
    heads = d_o.shape[1]
    for (b, (rows, keys)), h in product(enumerate(forward.sequences(inputs)), range(heads)):
        places = [(own, h * x.shape[1] // heads) for own, x in zip((rows, keys, keys), qkv, strict=True)]
        leaves = [x[place].requires_grad_() for x, place in zip(qkv, places, strict=True)]
        o, lse = forward.attend(row, inputs, b, h, *leaves)
        d_lse = (d_o[rows, h] * (o.detach() - given_o[rows, h])).sum(-1)
        parts = torch.autograd.grad((o, lse), leaves, (d_o[rows, h], d_lse))
        for total, place, part in zip(sums, places, parts, strict=True):
            total[place] += part
    return {name: x.view(inputs[name[-1]].shape) for name, x in zip(GRADIENTS, sums, strict=True)}


def sdpa(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2).requires_grad_() for name in "qkv")
    rate = float(row.parameters.get("dropout", 0))
    with sdpa_kernel(BACKENDS[row.peer.removeprefix("dense ")]):
        o = scaled_dot_product_attention(
            q, k, v, inputs.get("bias"), rate, forward.is_causal(row), enable_gqa=q.shape != k.shape
        )

    def run() -> Tensors:
        gradients = torch.autograd.grad(o, (q, k, v), inputs["d_o"].transpose(1, 2), retain_graph=True)
        return {} if rate else {name: x.transpose(1, 2) for name, x in zip(GRADIENTS, gradients, strict=True)}

    return run


def dense_cudnn(row: Row, inputs: Tensors) -> Peer:
    """On as much work, with equal lengths."""
    q = inputs["q"]
    batch = round(sum(length**2 for length in LENGTHS) / LENGTH**2)
    shape = (batch, LENGTH, *q.shape[1:])
    peer = sdpa(row, {name: q.new_empty(shape).normal_() for name in ("q", "k", "v", "d_o")})

    def run() -> Tensors:
        peer()
        return {}

    return run


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = {"attention_backward": attention_backward}
PREPARATIONS = {"attention_backward": prepare}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "cuDNN": sdpa,
    "PyTorch": sdpa,
    "dense cuDNN": dense_cudnn,
}
