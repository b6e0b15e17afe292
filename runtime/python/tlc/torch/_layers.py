"""The matrix product and RWKV-5's time mixing."""

from collections.abc import Mapping
from typing import Any

from tlc.torch._library import define, demand_rank, dense_like, launch, with_dense_rows
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula


def _allocate_product(a: Tensor, b: Tensor) -> Tensor:
    demand_rank("gemm", 2, a=a, b=b)
    return a.new_empty((a.shape[0], b.shape[1]))


def _compute_product(c: Tensor, a: Tensor, b: Tensor) -> None:
    # The program plans its padding for rows that are contiguous.
    flip_a, flip_b = a.stride(1) != 1, b.stride(1) != 1
    inputs = {"a": a.T if flip_a else a, "b": b.T if flip_b else b}
    launch("gemm", {"transpose_a": flip_a, "transpose_b": flip_b}, inputs, {"c": c})


def _differentiate_product(ctx: Any, d_c: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (a, b), (wants_a, wants_b), d_c = ctx.saved_tensors, ctx.needs_input_grad, with_dense_rows(d_c)
    return gemm(d_c, b.T) if wants_a else None, gemm(a.T, d_c) if wants_b else None


_gemm = define(
    "gemm", "(Tensor a, Tensor b) -> Tensor", _allocate_product, _compute_product, autocast=(0, 1)
).with_autograd(_differentiate_product, lambda ctx, inputs, output: ctx.save_for_backward(*inputs))


register_flop_formula(_gemm.packet)(lambda a, b, **named: 2 * a[0] * a[1] * b[1])


def gemm(a: Tensor, b: Tensor) -> Tensor:
    """a [M, K] times b [K, N]."""
    return _gemm(a, b)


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


_rwkv5 = define(
    "rwkv5",
    "(Tensor x, Tensor sx, Tensor state, str names, Tensor[] weights, float eps) -> (Tensor, Tensor, Tensor)",
    lambda x, sx, state, *rest: (dense_like(x), dense_like(sx), dense_like(state)),
    _compute_rwkv,
)


def rwkv5(
    x: Tensor, sx: Tensor, state: Tensor, weights: Mapping[str, Tensor], *, eps: float = 64e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """out, xx and the new state, of x [C], [T, C] or [B, T, C]. docs/rwkv.md names the weights."""
    out, xx, new_state = _rwkv5(x, sx, state, " ".join(weights.keys()), list(weights.values()), eps)
    return out, xx, new_state
