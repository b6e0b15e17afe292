"""Layer norm, RMS norm and group norm."""

from functools import partial
from typing import Any, overload

import torch
from tlc.torch._library import define, dense_like, launch, with_dense_rows
from torch import Tensor


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[3:]


def _compute_gradients(
    name: str, gradients: list[Tensor], x: Tensor, gamma: Tensor, d_y: Tensor, d_h: Tensor | None, eps: float
) -> None:
    inputs = {"x": x, "gamma": gamma, "d_y": with_dense_rows(d_y), "d_h": d_h}
    launch(name, {}, inputs, dict(zip(("d_x", "d_gamma", "d_beta"), gradients, strict=False)), {"eps": eps})


def _define_backward(name: str, weights: int) -> Any:
    return define(
        name,
        "(Tensor x, Tensor gamma, Tensor d_y, Tensor? d_h, float eps) -> Tensor[]",
        lambda x, gamma, *rest: [dense_like(like) for like in (x, *[gamma] * weights)],
        partial(_compute_gradients, name),
    )


def _compute_layer_norm(y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> None:
    launch("layer_norm", {}, {"x": x, "gamma": gamma, "beta": beta}, {"y": y}, {"eps": eps})


_layer_norm_backward = _define_backward("layer_norm_backward", weights=2)
_layer_norm = define(
    "layer_norm",
    "(Tensor x, Tensor gamma, Tensor beta, float eps) -> Tensor",
    lambda x, *rest: dense_like(x),
    _compute_layer_norm,
).with_autograd(
    lambda ctx, d_y: (*_layer_norm_backward(*ctx.saved_tensors, d_y, None, *ctx.options), None),
    _save_inputs,
)


def _or_constant(weights: Tensor | None, value: int, x: Tensor, other: Tensor | None = None) -> Tensor:
    if weights is not None:
        return weights
    return x.new_full(x.shape[-1:], value) if other is None else torch.full_like(other, value)


def layer_norm(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Over the last axes of x, as many as gamma or beta has, or else over one."""
    return _layer_norm(x, _or_constant(gamma, 1, x, beta), _or_constant(beta, 0, x, gamma), eps)


def _compute_rms_norm(
    results: list[Tensor], x: Tensor, gamma: Tensor, residual: Tensor | None, eps: float
) -> None:
    inputs = {"x": x, "gamma": gamma, "residual": residual}
    launch("rms_norm", {}, inputs, dict(zip("yh", results, strict=False)), {"eps": eps})


def _save_normalized(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, gamma, residual, ctx.eps = inputs
    ctx.save_for_backward(x if residual is None else output[1], gamma)


def _differentiate_rms_norm(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    d_h = with_dense_rows(gradients[1]) if len(gradients) > 1 else None
    d_x, d_gamma = _rms_norm_backward(*ctx.saved_tensors, gradients[0], d_h, ctx.eps)
    return d_x, d_gamma, None if d_h is None else d_x, None


_rms_norm_backward = _define_backward("rms_norm_backward", weights=1)
_rms_norm = define(
    "rms_norm",
    "(Tensor x, Tensor gamma, Tensor? residual, float eps) -> Tensor[]",
    lambda x, gamma, residual, eps: [dense_like(x) for _ in range(1 if residual is None else 2)],
    _compute_rms_norm,
).with_autograd(_differentiate_rms_norm, _save_normalized)


@overload
def rms_norm(x: Tensor, gamma: Tensor | None = None, *, eps: float = ...) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor, gamma: Tensor | None = None, *, residual: Tensor, eps: float = ...
) -> tuple[Tensor, Tensor]: ...
def rms_norm(
    x: Tensor, gamma: Tensor | None = None, *, residual: Tensor | None = None, eps: float = 1e-5
) -> Tensor | tuple[Tensor, Tensor]:
    """Over the last axes of x, as many as gamma has. Given a residual, it gives y and h = x + residual."""
    y, *h = _rms_norm(x, _or_constant(gamma, 1, x), residual, eps)
    return (y, h[0]) if h else y


def _compute_group_norm(y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, groups: int, eps: float) -> None:
    launch("group_norm", {"groups": groups}, {"x": x, "gamma": gamma, "beta": beta}, {"y": y}, {"eps": eps})


# There is no kernel for these gradients, so they are PyTorch's arithmetic, in float32.
def _differentiate_group_norm(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    (x, gamma), (groups, eps) = ctx.saved_tensors, ctx.options
    rows, weights = x.float().unflatten(1, (groups, -1)).flatten(2), (*gamma.shape, *[1] * (x.dim() - 2))
    variance, mean = torch.var_mean(rows, -1, correction=0, keepdim=True)
    factor = torch.rsqrt(variance + eps)
    normal, d_y = (rows - mean) * factor, d_y.float()
    d_normal = (d_y * gamma.reshape(weights)).reshape(rows.shape)
    d_rows = d_normal - d_normal.mean(-1, keepdim=True) - normal * (d_normal * normal).mean(-1, keepdim=True)
    d_gamma, d_beta = (
        z.sum_to_size(weights).reshape(gamma.shape) for z in (d_y * normal.reshape(x.shape), d_y)
    )
    return (d_rows * factor).reshape(x.shape), d_gamma, d_beta, None, None


_group_norm = define(
    "group_norm",
    "(Tensor x, Tensor gamma, Tensor beta, int groups, float eps) -> Tensor",
    lambda x, *rest: dense_like(x),
    _compute_group_norm,
).with_autograd(_differentiate_group_norm, _save_inputs)


def group_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, groups: int, eps: float = 1e-5) -> Tensor:
    """Of x [B, C, ...], with gamma and beta [C]."""
    return _group_norm(x, gamma, beta, groups, eps)
