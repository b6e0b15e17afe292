"""Attention for serving in PyTorch: a float32 reference, and the peers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

import tlc
import torch
from measure import CONFIGURATION_ROUNDS, median_times
from operators import Peer, Tensors
from rows import Row
from sequence_operators import device_copy
from serving_rows import MIXED
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

QUERIES_AT_ONCE = 1024
# Weights of e4m3 have four significant bits.
TOLERANCES = {"e4m3_128": 2**-2, "e4m3_256": 2**-2}


def prepare(row: Row, inputs: Tensors) -> None:
    if "page_table" not in inputs:
        return
    table = inputs["page_table"]
    table.copy_(torch.randperm(table.numel()).view_as(table))
    inputs["key_lengths"].fill_(table.shape[1] * inputs["k"].shape[1])
    if "cu_seqlens_q" in inputs:
        inputs["cu_seqlens_q"].copy_(torch.tensor([0, *accumulate(queries for queries, _ in MIXED)]))
        inputs["key_lengths"].copy_(torch.tensor([keys for _, keys in MIXED]))


def keys_of(inputs: Tensors, name: str, b: int) -> Tensor:
    """[keys, Hk, D] of one sequence."""
    if "page_table" not in inputs:
        return inputs[name][b].float()
    pages = inputs[name].view(torch.uint8)[inputs["page_table"][b]].view(inputs[name].dtype)
    return pages.flatten(0, 1)[: int(inputs["key_lengths"][b])].float()


def attention(row: Row, inputs: Tensors) -> Tensors:
    is_packed = "cu_seqlens_q" in inputs
    sequences = inputs["q"].split([queries for queries, _ in MIXED]) if is_packed else inputs["q"].unbind()
    results, sums = [], []
    for b, q in enumerate(sequences):
        k = keys_of(inputs, "k", b)
        v = keys_of(inputs, "v", b) if "v" in inputs else k[..., : int(row.parameters["value_dim"])]
        positions = torch.arange(len(k), device=k.device)
        for first in range(0, len(q), QUERIES_AT_ONCE):
            some = q[first : first + QUERIES_AT_ONCE].float().unflatten(1, (k.shape[1], -1))
            scores = torch.einsum("ihgd,jhd->hgij", some, k) * q.shape[-1] ** -0.5
            if row.parameters.get("causal", "none") != "none":
                last = positions[len(k) - len(q) + first :][: len(some), None]
                scores.masked_fill_(positions > last, -torch.inf)
            results.append(torch.einsum("hgij,jhd->ihgd", scores.softmax(-1), v).flatten(1, 2))
            sums.append(scores.logsumexp(-1).flatten(0, 1))
    o, lse = torch.cat(results), torch.cat(sums, 1)
    if is_packed:
        return {"o": o, "lse": lse}
    return {
        "o": o.unflatten(0, (len(sequences), -1)),
        "lse": lse.unflatten(1, (len(sequences), -1)).transpose(0, 1),
    }


def pytorch(backend: SDPBackend, row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].bfloat16().transpose(1, 2) for name in "qkv")
    is_causal = row.parameters.get("causal", "none") != "none"

    def run() -> Tensors:
        with sdpa_kernel(backend):
            o = scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)
        return {"o": o.transpose(1, 2)}

    return run


def best_backend(row: Row, inputs: Tensors) -> Peer:
    peers = []
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        peer = pytorch(backend, row, inputs)
        with suppress(RuntimeError):
            peer()
            peers.append(peer)
    times = median_times(list(peers), CONFIGURATION_ROUNDS)
    return peers[times.index(min(times))]


def shipped(row: Row, *calls: Tensors) -> Peer:
    """tlc itself, once for each set of tensors."""
    runs: list[Callable[[], Any]] = [
        partial(tlc.load("attention", row.parameters, inputs=call, tuned=False), **call) for call in calls
    ]

    def run() -> Tensors:
        for launch in runs:
            launch()
        return {}

    return run


def dense(row: Row, inputs: Tensors) -> Peer:
    q = inputs["q"]
    return shipped(row, {"q": q} | {name: inputs[name].view(*q.shape[:2], -1, q.shape[3]) for name in "kv"})


def apart(row: Row, inputs: Tensors) -> Peer:
    decodes = sum(queries == 1 for queries, _ in MIXED)

    def part(q: Tensor, sequences: slice) -> Tensors:
        own = {name: inputs[name][sequences] for name in ("page_table", "key_lengths")}
        return own | {"q": q.unflatten(0, (len(own["page_table"]), -1)), "k": inputs["k"], "v": inputs["v"]}

    q = inputs["q"]
    return shipped(row, part(q[:decodes], slice(decodes)), part(q[decodes:], slice(decodes, None)))


def in_bf16(row: Row, inputs: Tensors) -> Peer:
    return shipped(row, inputs | {name: inputs[name].bfloat16() for name in "kv"})


REFERENCES = {"attention": attention}
PREPARATIONS = {"attention": prepare}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "PyTorch's best": best_backend,
    "cuDNN": partial(pytorch, SDPBackend.CUDNN_ATTENTION),
    "tlc dense": dense,
    "tlc apart": apart,
    "tlc bf16": in_bf16,
    "device copy": device_copy,
}
