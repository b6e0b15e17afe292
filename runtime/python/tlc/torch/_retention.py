"""Retention, with a mask or with a decay."""

from typing import Any

import tlc
import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, refuse_gradient, with_dense_rows
from torch import Tensor

_GRADIENTS = ("d_q", "d_k", "d_v", "d_state")


def _allocate(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    demand_rank("retention", 4, q=q, v=v)
    return dense_like(v)


def _compute(o: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> None:
    launch("retention", {}, {"q": q, "k": k, "v": v, "mask": mask}, {"o": o})


def _compute_gradients(
    gradients: list[Tensor], d_o: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor
) -> None:
    inputs = {"q": q, "k": k, "v": v, "mask": mask, "d_o": with_dense_rows(d_o)}
    launch("retention_backward", {}, inputs, dict(zip(_GRADIENTS, gradients, strict=False)))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    refuse_gradient("retention", "mask", inputs[3])
    ctx.save_for_backward(*inputs)


_SCHEMA = "Tensor q, Tensor k, Tensor v, Tensor mask"
_backward = define(
    "retention_backward",
    f"(Tensor d_o, {_SCHEMA}) -> Tensor[]",
    lambda d_o, *inputs: [dense_like(x) for x in inputs[:3]],
    _compute_gradients,
)
_retention = define(
    "retention", f"({_SCHEMA}) -> Tensor", _allocate, _compute, autocast=(0, 1, 2, 3)
).with_autograd(lambda ctx, d_o: (*_backward(d_o, *ctx.saved_tensors), None), _save)


def retention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """o [B, S, H, Dv] of q and k [B, S, H, D], v and mask [H, S, S]. A row's divisor is a constant."""
    return _retention(q, k, v, mask)


_DECAY_INPUTS = ("q", "k", "v", "log_decay", "state")
_DECAY_SCHEMA = "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? state, float? scale"


def _launch_decay(name: str, more: dict[str, Any], outputs: dict[str, Any], *arguments: Any) -> None:
    *tensors, scale = arguments
    inputs = dict(zip(_DECAY_INPUTS, tensors, strict=True)) | more
    launch(name, {}, inputs, outputs, {} if scale is None else {"scale": scale})


def _allocate_decay(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    o = _allocate(q, k, v)
    return o, q.new_empty((q.shape[0], *q.shape[2:], v.shape[3]), dtype=torch.float32)


def _compute_decay(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    *given, form = arguments
    if form not in ("chunkwise", "recurrent"):
        raise tlc.Error(f"retention_with_decay: form must be chunkwise or recurrent, not '{form}'")
    _launch_decay(f"retention_{form}", {}, {"o": outputs[0], "new_state": outputs[1]}, *given)


def _compute_decay_gradients(
    gradients: list[Tensor], d_o: Tensor, d_new_state: Tensor | None, *arguments: Any
) -> None:
    more = {"d_o": with_dense_rows(d_o), "d_new_state": d_new_state}
    _launch_decay(
        "retention_chunkwise_backward", more, dict(zip(_GRADIENTS, gradients, strict=False)), *arguments
    )


_decay_backward = define(
    "retention_with_decay_backward",
    f"(Tensor d_o, Tensor? d_new_state, {_DECAY_SCHEMA}) -> Tensor[]",
    lambda d_o, d_new_state, q, k, v, log_decay, state, scale: [
        dense_like(x) for x in (q, k, v, state) if x is not None
    ],
    _compute_decay_gradients,
)


def _save_decay(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    refuse_gradient("retention_with_decay", "log_decay", inputs[3])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:5])
    ctx.scale = inputs[5]


def _differentiate_decay(
    ctx: Any, d_o: Tensor | None, d_new_state: Tensor | None
) -> tuple[Tensor | None, ...]:
    tensors = ctx.saved_tensors
    d_o = torch.zeros_like(tensors[2]) if d_o is None else d_o
    d_q, d_k, d_v, *d_state = _decay_backward(d_o, d_new_state, *tensors, ctx.scale)
    return d_q, d_k, d_v, None, d_state[0] if d_state else None, None, None


_retention_with_decay = define(
    "retention_with_decay",
    f"({_DECAY_SCHEMA}, str form) -> (Tensor, Tensor)",
    _allocate_decay,
    _compute_decay,
    autocast=(0, 1, 2),
).with_autograd(_differentiate_decay, _save_decay)


def retention_with_decay(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    log_decay: Tensor | None = None,
    state: Tensor | None = None,
    scale: float | None = None,
    form: str = "chunkwise",
) -> tuple[Tensor, Tensor]:
    """o, and the new state [B, H, D, Dv]. The form "recurrent" suits a few tokens. See docs/retention.md."""
    o, new_state = _retention_with_decay(q, k, v, log_decay, state, scale, form)
    return o, new_state
