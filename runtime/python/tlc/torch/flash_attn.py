"""The functions of the package flash-attn 2, so that `from tlc.torch.flash_attn import ...` is enough."""

from numbers import Integral
from typing import Any

import tlc
import torch
from tlc.torch._attention import attention
from tlc.torch._caches import append_cache
from torch import Tensor

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

Window = tuple[int, int]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    causal: bool,
    window: Window,
    softcap: float,
    slopes: Tensor | None,
    **more: Any,
) -> tuple[Tensor, Tensor]:
    left, right = (max(side, -1) for side in window)
    return attention(
        q,
        k,
        v,
        scale=scale,
        causal=bool(causal),
        window_left=left,
        window_right=-1 if causal else right,
        softcap=max(softcap, 0.0),
        alibi_slopes=None if slopes is None else slopes.detach(),
        **more,
    )


def _with_probabilities(o: Tensor, lse: Tensor, dropout_p: float) -> tuple[Tensor, Tensor, None]:
    if dropout_p > 0:
        raise tlc.Error("tlc stores no probabilities, so return_attn_probs needs dropout_p=0")
    return o, lse, None


def _unpack(packed: Tensor, name: str, rank: int) -> Any:
    if packed.dim() != rank or packed.shape[-3] != len(name):
        raise tlc.Error(
            f"'{name}' is {list(packed.shape)}; expected {rank} dimensions, with {len(name)} before the heads"
        )
    return packed.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Of q [B, Sq, H, D], and k and v [B, Sk, Hk, D]."""
    options = (softmax_scale, causal, window_size, softcap, alibi_slopes)
    o, lse = _attend(q, k, v, *options, dropout=dropout_p, deterministic=deterministic)
    return _with_probabilities(o, lse, dropout_p) if return_attn_probs else o


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Of packed sequences [T, H, D]. With `block_table`, k and v are pages. tlc needs no greatest lengths."""
    keys = (
        {"cu_seqlens_k": cu_seqlens_k}
        if block_table is None
        else {"page_table": block_table, "key_lengths": cu_seqlens_k.diff()}
    )
    options = (softmax_scale, causal, window_size, softcap, alibi_slopes)
    o, lse = _attend(
        q, k, v, *options, dropout=dropout_p, deterministic=deterministic, cu_seqlens_q=cu_seqlens_q, **keys
    )
    return _with_probabilities(o, lse, dropout_p) if return_attn_probs else o


def flash_attn_qkvpacked_func(qkv: Tensor, *arguments: Any, **named: Any) -> Any:
    """Of qkv [B, S, 3, H, D]."""
    return flash_attn_func(*_unpack(qkv, "qkv", 5), *arguments, **named)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *arguments: Any, **named: Any) -> Any:
    """Of kv [B, Sk, 2, Hk, D]."""
    return flash_attn_func(q, *_unpack(kv, "kv", 5), *arguments, **named)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *arguments: Any, **named: Any
) -> Any:
    """Of qkv [T, 3, H, D]."""
    q, k, v = _unpack(qkv, "qkv", 4)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *arguments, **named
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *arguments: Any, **named: Any) -> Any:
    """Of kv [Tk, 2, Hk, D]."""
    return flash_attn_varlen_func(q, *_unpack(kv, "kv", 4), *arguments, **named)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v after the `cache_seqlens` tokens of each sequence, and attends to them all.
    tlc chooses the splits."""
    if cache_leftpad is not None:
        raise tlc.Error("flash_attn_with_kvcache: tlc takes no cache_leftpad")
    if cache_batch_idx is not None and block_table is not None:
        raise tlc.Error("flash_attn_with_kvcache takes cache_batch_idx or block_table, not both")
    if (
        (k is None) != (v is None)
        or (k is not None and cache_seqlens is None)
        or (k is None and rotary_cos is not None)
    ):
        raise tlc.Error("flash_attn_with_kvcache: k needs v and cache_seqlens, and rotary_cos needs k")
    batch = q.shape[0]
    table = block_table if cache_batch_idx is None else cache_batch_idx[:, None]
    if table is None:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    elif cache_seqlens is None:
        cache_seqlens = table.shape[1] * k_cache.shape[1]
    lengths = (
        q.new_full((batch,), cache_seqlens, dtype=torch.int32)
        if isinstance(cache_seqlens, Integral)
        else cache_seqlens
    )
    with torch.no_grad():
        if k is not None and lengths is not None:
            lengths = lengths + k.shape[1]
            if rotary_cos is not None and (
                k.shape[1] != q.shape[1] or (q.shape[1] > 1 and not causal and max(window_size) < 0)
            ):
                raise tlc.Error(
                    "flash_attn_with_kvcache: with rotary_cos, tlc needs a key for each query, "
                    "and several queries need causal or a window"
                )
            turned = append_cache(
                k,
                k_cache,
                lengths,
                v=v,
                v_cache=v_cache,
                page_table=table,
                cos=rotary_cos,
                sin=rotary_sin,
                q=None if rotary_cos is None else q,
                interleaved=rotary_interleaved,
            )
            q = q if turned is None else turned
        options = (softmax_scale, causal, window_size, softcap, alibi_slopes)
        o, lse = _attend(q, k_cache, v_cache, *options, key_lengths=lengths, page_table=table)
    return (o, lse) if return_softmax_lse else o
