"""The matrix product, the norms and RWKV-5's time mixing."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, with_dense_rows
from torch import Tensor


def _allocate_product(a: Tensor, b: Tensor) -> Tensor:
    demand_rank("gemm", 2, a=a, b=b)
    return a.new_empty((a.shape[0], b.shape[1]))


def _compute_product(c: Tensor, a: Tensor, b: Tensor) -> None:
    # The program plans its padding for rows that are contiguous.
    flips = {f"transpose_{name}": x.stride(1) != 1 for name, x in (("a", a), ("b", b))}
    inputs = {name: x.T if flips[f"transpose_{name}"] else x for name, x in (("a", a), ("b", b))}
    launch("gemm", flips, inputs, {"c": c})


def _differentiate_product(ctx: Any, d_c: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (a, b), (wants_a, wants_b), d_c = ctx.saved_tensors, ctx.needs_input_grad, with_dense_rows(d_c)
    return gemm(d_c, b.T) if wants_a else None, gemm(a.T, d_c) if wants_b else None


define(
    "gemm", "(Tensor a, Tensor b) -> Tensor", _allocate_product, _compute_product, autocast=(0, 1)
).register_autograd(
    _differentiate_product, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def gemm(a: Tensor, b: Tensor) -> Tensor:
    """a [M, K] times b [K, N]."""
    return torch.ops.tlc.gemm(a, b)


def _define_norm(name: str, options: str, compute: Callable[..., None], view: Callable[..., Any]) -> None:
    """`view(x, gamma, *options)` gives x with each row along its last axis, and gamma's shape against x."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]

    # There is no kernel for these gradients, so they are PyTorch's arithmetic, in float32.
    def differentiate(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, gamma, _ = ctx.saved_tensors
        *layout, eps = ctx.options
        rows, weights = view(x.float(), gamma, *layout)
        variance, mean = torch.var_mean(rows, -1, correction=0, keepdim=True)
        factor = torch.rsqrt(variance + eps)
        normal, d_y = (rows - mean) * factor, d_y.float()
        d_normal = (d_y * gamma.reshape(weights)).reshape(rows.shape)
        d_rows = (
            d_normal - d_normal.mean(-1, keepdim=True) - normal * (d_normal * normal).mean(-1, keepdim=True)
        )
        d_gamma, d_beta = (
            z.sum_to_size(weights).reshape(gamma.shape) for z in (d_y * normal.reshape(x.shape), d_y)
        )
        return (d_rows * factor).reshape(x.shape), d_gamma, d_beta, *[None] * len(ctx.options)

    schema = f"(Tensor x, Tensor gamma, Tensor beta, {options}) -> Tensor"
    define(name, schema, lambda x, *rest: dense_like(x), compute).register_autograd(
        differentiate, setup_context=save
    )


def _compute_layer_norm(y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> None:
    launch("layer_norm", {}, {"x": x, "gamma": gamma, "beta": beta}, {"y": y}, {"eps": eps})


def _compute_group_norm(y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, groups: int, eps: float) -> None:
    launch("group_norm", {"groups": groups}, {"x": x, "gamma": gamma, "beta": beta}, {"y": y}, {"eps": eps})


_define_norm(
    "layer_norm", "float eps", _compute_layer_norm, lambda x, gamma: (x.flatten(-gamma.dim()), gamma.shape)
)
_define_norm(
    "group_norm",
    "int groups, float eps",
    _compute_group_norm,
    lambda x, gamma, groups: (x.unflatten(1, (groups, -1)).flatten(2), (*gamma.shape, *[1] * (x.dim() - 2))),
)


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-5) -> Tensor:
    """Over the last axes of x, as many as gamma has."""
    return torch.ops.tlc.layer_norm(x, gamma, beta, eps)


def group_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, groups: int, eps: float = 1e-5) -> Tensor:
    """Of x [B, C, ...], with gamma and beta [C]."""
    return torch.ops.tlc.group_norm(x, gamma, beta, groups, eps)


def _compute_rwkv(
    outputs: tuple[Tensor, ...],
    x: Tensor,
    sx: Tensor,
    state: Tensor,
    names: str,
    weights: list[Tensor],
    eps: float,
) -> None:
    inputs = {"x": x, "sx": sx, "state": state} | dict(zip(names.split(), weights, strict=True))
    written = dict(zip(("out", "xx", "new_state"), outputs, strict=True))
    launch("rwkv5_step" if x.dim() == 1 else "rwkv5_sequence", {}, inputs, written, {"eps": eps})


define(
    "rwkv5",
    "(Tensor x, Tensor sx, Tensor state, str names, Tensor[] weights, float eps) -> (Tensor, Tensor, Tensor)",
    lambda x, sx, state, *rest: (dense_like(x), dense_like(sx), dense_like(state)),
    _compute_rwkv,
)


def rwkv5(
    x: Tensor, sx: Tensor, state: Tensor, weights: Mapping[str, Tensor], *, eps: float = 64e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """out, xx and the new state, of one token x [C] or a sequence [T, C]. docs/rwkv.md names the weights."""
    out, xx, new_state = torch.ops.tlc.rwkv5(
        x, sx, state, " ".join(weights.keys()), list(weights.values()), eps
    )
    return out, xx, new_state
