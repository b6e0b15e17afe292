"""Attention for transformers' continuous batching, whose sequences are packed and whose cache has pages."""

from typing import Any

import torch
from tlc.torch._attention import attention
from torch import Tensor


def _read_in_place(
    cache: Any,
    layer: int,
    key: Tensor,
    value: Tensor,
    places: Tensor,
    writes: Tensor,
    bounds: Tensor,
    longest: int,
) -> dict[str, Any]:
    """`places` has the place in the cache of each key. Those that start a page give the table."""
    size = cache.block_size
    caches = cache.key_cache[layer], cache.value_cache[layer]
    for stored, new in zip(caches, (key, value), strict=True):
        stored.index_copy_(0, writes, new[0].transpose(0, 1))
    starts = bounds[:-1, None] + torch.arange(0, longest, size, device=bounds.device)
    k, v = (x.unflatten(0, (-1, size)) for x in caches)
    return {
        "k": k,
        "v": v,
        "page_table": places[starts.clamp(max=len(places) - 1)] // size,
        "key_lengths": bounds.diff(),
    }


def attend_to_pages(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    cache: Any,
    cu_seq_lens_q: Tensor,
    cu_seq_lens_k: Any,
    max_seqlen_k: Any,
    read_index: list[Tensor],
    write_index: list[Tensor],
    **options: Any,
) -> Tensor:
    group, layer = cache.layer_index_to_group_indices[module.layer_idx]
    window = cache.sliding_windows[module.layer_idx]  # 1 stands for none
    if isinstance(cu_seq_lens_k, dict):
        kind = "full_attention" if window == 1 else "sliding_attention"
        cu_seq_lens_k, max_seqlen_k = cu_seq_lens_k[kind], max_seqlen_k[kind]
    if window == 1 and len(read_index[group]) > 0:
        keys = _read_in_place(
            cache, layer, key, value, read_index[group], write_index[group], cu_seq_lens_k, max_seqlen_k
        )
    else:
        # A window's pages are a ring, in which new keys replace some that are still to be read.
        k, v = cache.update(key, value, module.layer_idx, read_index, write_index)
        keys = {
            "k": k,
            "v": v,
            "cu_seqlens_k": cu_seq_lens_k,
            "window_left": window - 1 if window > 1 else -1,
        }
    o, _ = attention(query[0].transpose(0, 1), cu_seqlens_q=cu_seq_lens_q, causal=True, **keys, **options)
    return o[None]
