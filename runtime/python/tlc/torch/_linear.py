"""Linear attention with gates, the delta rule or a bonus."""

from typing import Any

import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, with_dense_rows
from torch import Tensor

_WITH_GRADIENTS = ("q", "k", "v", "log_decay", "beta", "bonus", "state")
_TOKENS = "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? beta, Tensor? bonus"
_SCHEMA = f"{_TOKENS}, Tensor? state, Tensor? cu_seqlens, float? scale"


def _launch(name: str, more: dict[str, Any], outputs: dict[str, Any], *arguments: Any) -> None:
    *tensors, scale = arguments
    inputs = dict(zip((*_WITH_GRADIENTS, "cu_seqlens"), tensors, strict=True)) | more
    launch(name, {}, inputs, outputs, {} if scale is None else {"scale": scale})


def _allocate(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    bounds = rest[4]
    demand_rank("linear_attention", 4 if bounds is None else 3, q=q, v=v)
    sequences = v.shape[0] if bounds is None else torch.sym_max(bounds.numel() - 1, 0)
    return dense_like(v), v.new_empty((sequences, v.shape[-2], q.shape[-1], v.shape[-1]), dtype=torch.float32)


def _compute(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    _launch("linear_attention", {}, {"o": outputs[0], "new_state": outputs[1]}, *arguments)


def _compute_gradients(
    gradients: list[Tensor], d_o: Tensor, d_new_state: Tensor | None, *arguments: Any
) -> None:
    names = [f"d_{name}" for name, x in zip(_WITH_GRADIENTS, arguments, strict=False) if x is not None]
    more = {"d_o": with_dense_rows(d_o), "d_new_state": d_new_state}
    _launch("linear_attention_backward", more, dict(zip(names, gradients, strict=True)), *arguments)


_backward = define(
    "linear_attention_backward",
    f"(Tensor d_o, Tensor? d_new_state, {_SCHEMA}) -> Tensor[]",
    lambda d_o, d_new_state, *inputs: [
        dense_like(x) for x in inputs[: len(_WITH_GRADIENTS)] if x is not None
    ],
    _compute_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:-1])
    ctx.scale = inputs[-1]


def _differentiate(ctx: Any, d_o: Tensor | None, d_new_state: Tensor | None) -> tuple[Tensor | None, ...]:
    tensors = ctx.saved_tensors
    d_o = torch.zeros_like(tensors[2]) if d_o is None else d_o
    gradients = iter(_backward(d_o, d_new_state, *tensors, ctx.scale))
    return *(None if x is None else next(gradients) for x in tensors[:-1]), None, None


_linear_attention = define(
    "linear_attention", f"({_SCHEMA}) -> (Tensor, Tensor)", _allocate, _compute, autocast=(0, 1, 2)
).with_autograd(_differentiate, _save)


def _compute_step(o: Tensor, *arguments: Any) -> None:
    *tokens, states, state_indices, cu_seqlens, scale = arguments
    more = {"states": states, "state_indices": state_indices}
    _launch("linear_attention_recurrent", more, {"o": o}, *tokens, None, cu_seqlens, scale)


_linear_attention_step = define(
    "linear_attention_step",
    f"({_TOKENS}, Tensor(a!) states, Tensor state_indices, Tensor? cu_seqlens, float? scale) -> Tensor",
    lambda q, k, v, *rest: dense_like(v),
    _compute_step,
    autocast=(0, 1, 2),
    mutates=("states",),
)


def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    log_decay: Tensor | None = None,
    beta: Tensor | None = None,
    bonus: Tensor | None = None,
    state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """o, and the new state [B, H, D, Dv]. See docs/linear_attention.md."""
    o, new_state = _linear_attention(q, k, v, log_decay, beta, bonus, state, cu_seqlens, scale)
    return o, new_state


def linear_attention_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    states: Tensor,
    state_indices: Tensor,
    *,
    log_decay: Tensor | None = None,
    beta: Tensor | None = None,
    bonus: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """o of a few tokens. It updates `states[state_indices]` in place, and has no gradients."""
    return _linear_attention_step(q, k, v, log_decay, beta, bonus, states, state_indices, cu_seqlens, scale)
