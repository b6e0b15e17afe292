"""Attention with the conventions of PyTorch's scaled_dot_product_attention."""

from collections.abc import Sequence
from math import prod

import tlc
import torch
from tlc.torch._attention import attend_by_heads
from tlc.torch._operator import autocast_operands
from torch import Tensor

# Orders in memory of the axes of [B, H, S, D], the outermost first.
_CONTIGUOUS = (0, 1, 2, 3)
_ROWS_BEFORE_HEADS = (0, 2, 1, 3)


def _broadcast(first: torch.Size, *others: torch.Size) -> tuple[int, ...]:
    """Mostly the shapes are equal, and PyTorch's function takes longer than a launch."""
    are_equal = all(other == first for other in others)
    return tuple(first if are_equal else torch.broadcast_shapes(first, *others))


def _with_one_batch_axis(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    if len(batch) == 1 and tensor.shape[:-3] == batch:
        return tensor
    return tensor.expand(*batch, *tensor.shape[-3:]).reshape(prod(batch), *tensor.shape[-3:])


def as_bias(mask: Tensor, batch: tuple[int, ...], keys: int, dtype: torch.dtype) -> Tensor:
    """[B or 1, H or 1, Sq or 1, Sk], of a mask that broadcasts to [*batch, H, Sq, Sk]."""
    if mask.dtype == torch.bool:
        mask = mask.to(dtype).log()
    elif not mask.is_floating_point():
        raise tlc.Error(f"the attention mask must be bool or of a float type, not {mask.dtype}")
    if mask.dim() == 4 and len(batch) == 1 and mask.shape[3] == keys:
        return mask
    mask = mask[(None,) * max(3 - mask.dim(), 0)]
    mask = mask.expand(*mask.shape[:-1], keys)
    is_shared = mask.dim() - 3 <= len(batch) and prod(mask.shape[:-3]) == 1
    return mask.reshape(1, *mask.shape[-3:]) if is_shared else _with_one_batch_axis(mask, batch)


def _read_mask(mask: Tensor | None, is_causal: bool, queries: int, keys: int) -> tuple[Tensor | None, str]:
    """The mask, if its numbers are what it means, and attention's option `causal`."""
    if mask is None or not _overrides_functions(type(mask)):
        return mask, "top_left" if is_causal else "none"
    # Not at the top, since this module imports TorchDynamo, which takes seconds.
    from torch.nn.attention.bias import CausalBias, CausalVariant

    if not isinstance(mask, CausalBias):
        raise tlc.Error(
            f"scaled_dot_product_attention: attn_mask is a {type(mask).__name__}, whose __torch_function__ "
            "may give it any meaning; use a plain tensor or a CausalBias"
        )
    if is_causal:
        raise tlc.Error("scaled_dot_product_attention takes a CausalBias or is_causal, not both")
    if mask.variant == CausalVariant.UPPER_LEFT or mask.seq_len_q == mask.seq_len_kv:
        return None, "top_left"
    if (mask.seq_len_q, mask.seq_len_kv) != (queries, keys):
        raise tlc.Error(
            f"scaled_dot_product_attention: the CausalBias is for {mask.seq_len_q} queries and "
            f"{mask.seq_len_kv} keys, but there are {queries} and {keys}"
        )
    return None, "bottom_right"


def _overrides_functions(kind: type[Tensor]) -> bool:
    """Parameters and fake tensors turn the hook off, and a subclass that only inherits it changes nothing."""
    if kind is Tensor or kind.__torch_function__ is torch.nn.Parameter.__torch_function__:
        return False
    return getattr(kind.__torch_function__, "__func__", None) is not Tensor.__torch_function__.__func__


def _order_of_pytorch(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_p: float, enable_gqa: bool
) -> Sequence[int]:
    """How PyTorch's result lies in memory, which a later `view` counts on. That depends on its kernel: the
    fused ones follow the query, but for float32 on a GPU, and the one that takes all else is contiguous."""
    if query.is_contiguous() and query.dtype != torch.float32:
        return _CONTIGUOUS
    if any(x.dim() != 4 or x.stride(3) != 1 or x.shape[0] != query.shape[0] for x in (query, key, value)):
        return _CONTIGUOUS
    is_grouped = key.shape[1] != query.shape[1]
    if key.shape[1] != value.shape[1] or (is_grouped and not enable_gqa):
        return _CONTIGUOUS
    if not query.is_cuda:
        has_odd_mask = mask is not None and (mask.requires_grad or mask.dim() not in (2, 4))
        if has_odd_mask or dropout_p > 0 or value.shape[3] != query.shape[3]:
            return _CONTIGUOUS
    elif query.dtype == torch.float32:
        is_aligned = query.shape[3] % 4 == 0 and value.shape[3] % 4 == 0
        return _ROWS_BEFORE_HEADS if is_aligned and not is_grouped else _CONTIGUOUS
    # Sorted by hand, since torch.compile cannot sort by symbolic strides. A broadcast axis stays in front.
    order: list[int] = []
    for axis in range(3):
        place = len(order)
        while place > 0 and 0 < query.stride(order[place - 1]) < query.stride(axis):
            place -= 1
        order.insert(place, axis)
    return (*order, 3)


def broadcast_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    *,
    scale: float | None,
    causal: str = "none",
    enable_gqa: bool = False,
    order: Sequence[int] = _CONTIGUOUS,
) -> Tensor:
    """Of tensors [..., H, S, D] whose leading axes broadcast. `order` is for a result with four axes."""
    if query.dim() == key.dim() == value.dim() == 4:
        (batch, heads, _, _), shared = query.shape, key.shape[:2]
        if shared == value.shape[:2] and shared[0] == batch and (enable_gqa or shared[1] == heads):
            return _attend(query, key, value, mask, (batch,), dropout_p, scale, causal, order)
    has_heads = max(query.dim(), key.dim(), value.dim()) > 2
    q, k, v = (x[None] if x.dim() == 2 else x for x in (query, key, value))
    heads = q.shape[-3] if enable_gqa else _broadcast(*(x.shape[-3:-2] for x in (q, k, v)))[0]
    q = q.expand(*q.shape[:-3], heads, *q.shape[-2:])
    if k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (k, v))
    batches = _broadcast(*(x.shape[:-3] for x in (q, k, v)))
    q, k, v = (_with_one_batch_axis(x, batches) for x in (q, k, v))
    o = _attend(q, k, v, mask, batches, dropout_p, scale, causal, order)
    o = o if len(batches) == 1 else o.reshape(*batches, *o.shape[1:])
    return o if has_heads else o[0]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    batches: tuple[int, ...],
    dropout_p: float,
    scale: float | None,
    causal: str,
    order: Sequence[int],
) -> Tensor:
    dropout = 0.0 if dropout_p == 1 else dropout_p
    bias = None if mask is None else as_bias(mask, batches, k.shape[2], q.dtype)
    o = attend_by_heads(q, k, v, bias, causal, scale, dropout, order)
    return o * 0 if dropout_p == 1 else o


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's function of this name, for float16, bfloat16 or float32 heads of up to 512."""
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise tlc.Error("scaled_dot_product_attention: query, key and value need at least 2 dimensions")
    if query.is_nested or key.is_nested or value.is_nested:
        raise tlc.Error(
            "scaled_dot_product_attention takes no nested tensors; give their values and offsets to "
            "tlc.torch.attention, as cu_seqlens_q and cu_seqlens_k"
        )
    mask, causal = _read_mask(attn_mask, is_causal, query.shape[-2], key.shape[-2])
    query, key, value = autocast_operands(query, key, value)
    order = _order_of_pytorch(query, key, value, mask, dropout_p, enable_gqa)
    return broadcast_attention(
        query, key, value, mask, dropout_p, scale=scale, causal=causal, enable_gqa=enable_gqa, order=order
    )
