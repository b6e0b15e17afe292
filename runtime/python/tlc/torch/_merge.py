"""The merges of attention states."""

from typing import Any

import tlc
from tlc.torch._library import define, demand_rank, dense_like, launch, with_dense_rows
from torch import Tensor

_STATES = ("v_a", "s_a", "v_b", "s_b")
_SCHEMA = "Tensor v_a, Tensor s_a, Tensor v_b, Tensor s_b, str base"


def _allocate(v_a: Tensor, s_a: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    demand_rank("merge_state", 3, v_a=v_a)
    return dense_like(v_a), dense_like(s_a)


def _compute(merged: tuple[Tensor, Tensor], *arguments: Any) -> None:
    *states, base = arguments
    inputs = dict(zip(_STATES, states, strict=True))
    launch("merge_state", {"base": base}, inputs, {"v": merged[0], "s": merged[1]})


def _compute_gradients(gradients: list[Tensor], d_v: Tensor, d_s: Tensor, *arguments: Any) -> None:
    *states, base = arguments
    inputs = dict(zip(_STATES, states, strict=True)) | {"d_v": with_dense_rows(d_v), "d_s": d_s}
    outputs = {f"d_{name}": gradient for name, gradient in zip(_STATES, gradients, strict=True)}
    launch("merge_state_backward", {"base": base}, inputs, outputs)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.base = inputs[4]


_backward = define(
    "merge_state_backward",
    f"(Tensor d_v, Tensor d_s, {_SCHEMA}) -> Tensor[]",
    lambda d_v, d_s, *arguments: [dense_like(state) for state in arguments[:4]],
    _compute_gradients,
)
_merge_state = define("merge_state", f"({_SCHEMA}) -> (Tensor, Tensor)", _allocate, _compute).with_autograd(
    lambda ctx, d_v, d_s: (*_backward(d_v, d_s, *ctx.saved_tensors, ctx.base), None), _save
)


def merge_state(v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor, *, base: str) -> tuple[Tensor, Tensor]:
    """Joins two states, each v [..., H, D] and s [..., H]. `base`, "e" or "2", is that of s."""
    if v_a.dim() < 3 or v_a.shape != v_b.shape or not v_a.shape[:-1] == s_a.shape == s_b.shape:
        shapes = ", ".join(str(list(x.shape)) for x in (v_a, s_a, v_b, s_b))
        raise tlc.Error(f"merge_state takes twice v [..., T, H, D] and s [..., T, H], not {shapes}")
    v, s = _merge_state(v_a.flatten(0, -3), s_a.flatten(0, -2), v_b.flatten(0, -3), s_b.flatten(0, -2), base)
    return v.view(v_a.shape), s.view(s_a.shape)


def _allocate_many(v_parts: Tensor, s_parts: Tensor, base: str) -> tuple[Tensor, Tensor]:
    demand_rank("merge_states", 4, v_parts=v_parts)
    tokens, _, heads, dim = v_parts.shape
    return v_parts.new_empty((tokens, heads, dim)), s_parts.new_empty((tokens, heads))


def _compute_many(merged: tuple[Tensor, Tensor], v_parts: Tensor, s_parts: Tensor, base: str) -> None:
    inputs = {"v_parts": v_parts, "s_parts": s_parts}
    launch("merge_states", {"base": base}, inputs, {"v": merged[0], "s": merged[1]})


_merge_states = define(
    "merge_states",
    "(Tensor v_parts, Tensor s_parts, str base) -> (Tensor, Tensor)",
    _allocate_many,
    _compute_many,
)


def merge_states(v_parts: Tensor, s_parts: Tensor, *, base: str) -> tuple[Tensor, Tensor]:
    """Joins the N states of v_parts [T, N, H, D] and s_parts [T, N, H]."""
    v, s = _merge_states(v_parts, s_parts, base)
    return v, s
