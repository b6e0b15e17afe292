"""Attention's options and decoding in PyTorch: float32 references, and the peers."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise, product

import torch
from attention_rows import LENGTH, LENGTHS
from operators import Peer, Tensors, base_kernel
from rows import Row
from sequence_operators import device_copy
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

LOW_BITS = 2**32 - 1


def prepare_attention(row: Row, inputs: Tensors) -> None:
    for name in inputs.keys() & {"cu_seqlens_q", "cu_seqlens_k"}:
        inputs[name].copy_(torch.tensor([0, *accumulate(LENGTHS)]))


def prepare_decode(row: Row, inputs: Tensors) -> None:
    if "page_table" in inputs:
        table = inputs["page_table"]
        table.copy_(torch.randperm(table.numel()).view_as(table))
        inputs["lengths"].fill_(table.shape[1] * inputs["k_cache"].shape[1])


def is_visible(row: Row, i: Tensor, j: Tensor) -> Tensor:
    """Of a causal row."""
    visible = j <= i
    return (
        visible & (j >= i - int(row.parameters["window_left"]))
        if "window_left" in row.parameters
        else visible
    )


def score_function(row: Row, inputs: Tensors) -> Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]:
    """Of score, batch, head, query and key, as FlexAttention takes it."""
    heads = inputs["q"].shape[-2]
    slopes = torch.exp2(-8 * torch.arange(1, heads + 1, device=inputs["q"].device) / heads)
    cap, alibi = float(row.parameters.get("softcap", 0)), "alibi" in row.parameters
    bias = inputs["bias"][0] if "bias" in inputs else None

    def modified(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if cap:
            score = cap * torch.tanh(score / cap)
        if bias is not None:
            score = score + bias[h, i, j]
        return score - slopes[h] * (i - j).abs() if alibi else score

    return modified


def is_causal(row: Row) -> bool:
    return row.parameters.get("causal", "none") != "none"


def is_kept(rate: float, matrix: int, i: Tensor, j: Tensor) -> Tensor:
    """Philox4x32-10 with a key and an offset of 0."""
    words = [32 * (j // 16) + 4 * (i % 8) + j % 8 // 2, i // 16, matrix + 0 * i, 0 * i]
    for step in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            (second >> 32) ^ words[1] ^ step * 0x9E3779B9,
            second,
            (first >> 32) ^ words[3] ^ step * 0xBB67AE85,
            first,
        ]
        words = [word & LOW_BITS for word in words]
    word = torch.where(
        i & 8 > 0, torch.where(j & 8 > 0, words[3], words[2]), torch.where(j & 8 > 0, words[1], words[0])
    )
    return (word >> 16 * (j % 2)) & 0xFFFF >= round(65536 * rate)


def sequences(inputs: Tensors) -> list[tuple[slice, ...]]:
    """The rows of each in q and in k, once the batch is flattened."""

    def rows(name: str) -> list[slice]:
        x = inputs[name]
        even = range(0, len(x) * x.shape[1] + 1, x.shape[1])
        return [
            slice(*ends) for ends in pairwise(inputs[f"cu_seqlens_{name}"].tolist() if x.dim() == 3 else even)
        ]

    return list(zip(rows("q"), rows("k"), strict=True))


def attend(
    row: Row, inputs: Tensors, b: int, h: int, q: Tensor, k: Tensor, v: Tensor
) -> tuple[Tensor, Tensor]:
    """o and lse of one head of one sequence."""
    j = torch.arange(len(k), device=q.device)[None, :]
    scores = q @ k.T * q.shape[1] ** -0.5
    scores = score_function(row, inputs)(scores, j.new_tensor(b), j.new_tensor(h), j.T, j)
    if is_causal(row):
        scores.masked_fill_(~is_visible(row, j.T, j), -torch.inf)
    weights = scores.softmax(-1)
    if rate := float(row.parameters.get("dropout", 0)):
        weights = weights * is_kept(rate, b * inputs["q"].shape[-2] + h, j.T, j) / (1 - rate)
    return weights @ v, scores.logsumexp(-1)


def attention(row: Row, inputs: Tensors) -> Tensors:
    q, k, v = (inputs[name].flatten(0, -3).float() for name in "qkv")
    heads, group = q.shape[1], q.shape[1] // k.shape[1]
    o, lse = torch.empty_like(q), q.new_empty(q.shape[:2])
    for (b, (rows, keys)), h in product(enumerate(sequences(inputs)), range(heads)):
        o[rows, h], lse[rows, h] = attend(
            row, inputs, b, h, q[rows, h], k[keys, h // group], v[keys, h // group]
        )
    return {"o": o.view(inputs["q"].shape), "lse": lse.view(inputs["q"].shape[:-1]).mT}


def decode(row: Row, inputs: Tensors) -> Tensors:
    q = inputs["q"].float().unflatten(1, (inputs["k_cache"].shape[2], -1))
    o, lse = torch.empty_like(q), q.new_empty(q.shape[:3])
    for b in range(len(q)):
        pages = inputs["page_table"][b] if "page_table" in inputs else slice(b, b + 1)
        k, v = (inputs[name][pages].flatten(0, 1).transpose(0, 1).float() for name in ("k_cache", "v_cache"))
        scores = q[b] @ k.mT * q.shape[3] ** -0.5
        o[b], lse[b] = scores.softmax(-1) @ v, scores.logsumexp(-1)
    return {"o": o.flatten(1, 2), "lse": lse.flatten(1, 2)}


def cudnn_decode(inputs: Tensors) -> Peer:
    q, k, v = inputs["q"][:, :, None], inputs["k_cache"].transpose(1, 2), inputs["v_cache"].transpose(1, 2)

    def run() -> Tensors:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return {"o": scaled_dot_product_attention(q, k, v, enable_gqa=True)[:, :, 0]}

    return run


def cudnn(row: Row, inputs: Tensors) -> Peer:
    """ALiBi and a window reach it as a bias, which is made beforehand."""
    if row.program == "decode":
        return cudnn_decode(inputs)
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")
    bias, rate = inputs.get("bias"), float(row.parameters.get("dropout", 0))
    if is_causal(row):
        j = torch.arange(q.shape[2], device=q.device)[None, :]
        h = torch.arange(q.shape[1], device=q.device)[:, None, None]
        scores = score_function(row, inputs)(torch.zeros_like(j.T * j, dtype=torch.float32), h, h, j.T, j)
        bias = (
            scores.masked_fill(~is_visible(row, j.T, j), -torch.inf)
            .to(q.dtype)
            .view(1, -1, q.shape[2], q.shape[2])
        )

    def run() -> Tensors:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            o = scaled_dot_product_attention(q, k, v, bias, dropout_p=rate)
        return {} if rate else {"o": o.transpose(1, 2)}

    return run


def flex(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")
    length, modified = q.shape[2], score_function(row, inputs)
    mask = None
    if is_causal(row):
        mask = create_block_mask(
            lambda b, h, i, j: is_visible(row, i, j), None, None, length, length, device=q.device
        )
    compiled = torch.compile(flex_attention, dynamic=False, mode="max-autotune-no-cudagraphs")
    return lambda: {"o": compiled(q, k, v, modified, mask).transpose(1, 2)}


def dense(row: Row, inputs: Tensors) -> Peer:
    """tlc itself on as much work, with equal lengths and a key head for each head."""
    q = inputs["q"]
    shape = (
        (round(sum(length**2 for length in LENGTHS) / LENGTH**2), LENGTH, *q.shape[1:])
        if q.dim() == 3
        else q.shape
    )
    return base_kernel(
        replace(row, peer="tlc attention"),
        {name: q.new_empty(shape).normal_() for name in "qkv"},
        row.parameters,
    )


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = {"attention": attention, "decode": decode}
PREPARATIONS = {"attention": prepare_attention, "decode": prepare_decode}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "cuDNN": cudnn,
    "FlexAttention": flex,
    "tlc dense": dense,
    "device copy": device_copy,
}
