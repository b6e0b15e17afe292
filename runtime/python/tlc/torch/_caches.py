"""Decoding from a cache of keys and values, and appending to one."""

from typing import Any

import torch
from tlc.torch._library import define, demand_rank, dense_like, launch
from torch import Tensor

_APPENDED = (
    "k",
    "k_cache",
    "key_lengths",
    "v",
    "v_cache",
    "cu_seqlens",
    "page_table",
    "k_scale",
    "v_scale",
    "cos",
    "sin",
    "q",
)


def _allocate_decode(q: Tensor, k_cache: Tensor, v_cache: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    demand_rank("decode", 3, q=q)
    demand_rank("decode", 4, k_cache=k_cache, v_cache=v_cache)
    return q.new_empty((*q.shape[:2], v_cache.shape[3])), q.new_empty(q.shape[:2], dtype=torch.float32)


def _compute_decode(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    *tensors, scale, softcap, window_left = arguments
    names = ("q", "k_cache", "v_cache", "lengths", "page_table", "alibi_slopes")
    inputs = dict(zip(names, tensors, strict=True))
    scalars = {"window_left": window_left} | ({} if scale is None else {"scale": scale})
    launch("decode", {"softcap": softcap}, inputs, {"o": outputs[0], "lse": outputs[1]}, scalars)


_decode = define(
    "decode",
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor? lengths, Tensor? page_table, Tensor? alibi_slopes, "
    "float? scale, float softcap, SymInt window_left) -> (Tensor, Tensor)",
    _allocate_decode,
    _compute_decode,
)


def decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    window_left: int = -1,
) -> tuple[Tensor, Tensor]:
    """o [B, H, Dv] and lse [B, H] of one new token q [B, H, D] over caches [pages, tokens, Hk, D]."""
    o, lse = _decode(q, k_cache, v_cache, lengths, page_table, alibi_slopes, scale, softcap, window_left)
    return o, lse


def _allocate_turned(*arguments: Any) -> Tensor:
    tensors = dict(zip(_APPENDED, arguments, strict=False))
    demand_rank("append_cache", 4, k_cache=tensors["k_cache"])
    empty: Tensor = tensors["k"].new_empty(0)
    return empty if tensors["q"] is None else dense_like(tensors["q"])


def _append(q_out: Tensor, *arguments: Any) -> None:
    *tensors, interleaved = arguments
    inputs = dict(zip(_APPENDED, tensors, strict=True))
    launch(
        "append_cache",
        {"interleaved": interleaved},
        inputs,
        {"q_out": None if inputs["q"] is None else q_out},
    )


_append_cache = define(
    "append_cache",
    "(Tensor k, Tensor(a!) k_cache, Tensor key_lengths, Tensor? v, Tensor(b!)? v_cache, "
    f"{''.join(f'Tensor? {name}, ' for name in _APPENDED[5:])}bool interleaved) -> Tensor",
    _allocate_turned,
    _append,
    mutates=("k_cache", "v_cache"),
)


def append_cache(
    k: Tensor,
    k_cache: Tensor,
    key_lengths: Tensor,
    *,
    v: Tensor | None = None,
    v_cache: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    page_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    q: Tensor | None = None,
    interleaved: bool = False,
) -> Tensor | None:
    """Writes k and v as the last of each sequence's `key_lengths` tokens. Gives q, turned as k is."""
    more = (v, v_cache, cu_seqlens, page_table, k_scale, v_scale, cos, sin, q)
    turned: Tensor = _append_cache(k, k_cache, key_lengths, *more, interleaved)
    return None if q is None else turned
