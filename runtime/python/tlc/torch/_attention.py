"""Attention and its backward pass."""

from collections.abc import Sequence
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import tlc
import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, refuse_gradient, with_dense_rows
from tlc.torch._operator import only_runs
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula


class Problem(NamedTuple):
    """The arguments of the operator."""

    q: Tensor
    k: Tensor
    v: Tensor | None
    bias: Tensor | None = None
    key_mask: Tensor | None = None
    key_lengths: Tensor | None = None
    alibi_slopes: Tensor | None = None
    keep: Tensor | None = None
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    seed_tensor: Tensor | None = None
    causal: str = "none"
    offset: int = 0
    window_left: int = -1
    window_right: int = -1
    scale: float | None = None
    softcap: float = 0.0
    alibi: str = "none"
    dropout: float = 0.0
    float32_results: bool = False
    o_order: Sequence[int] | None = None
    sinks: Tensor | None = None
    page_table: Tensor | None = None
    q_scale: Tensor | None = None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None
    chunk: int = 0
    value_dim: int = 0
    mask: Tensor | None = None
    layout: str = "bsnh"
    deterministic: bool = False

    def launch(
        self, name: str, parameters: dict[str, Any], more: dict[str, Any], outputs: dict[str, Any]
    ) -> None:
        """The program has an option if it is passed its number."""
        parameters.update(causal=self.causal, softcap=self.softcap, alibi=self.alibi, layout=self.layout)
        if self.v is None:
            parameters["value_dim"] = self.value_dim
        if self.mask is not None:
            more["captured_0"], parameters["mask_formula"] = _as_hook(self.mask, self.q, self.k, self.layout)
        scalars: dict[str, Any] = {
            option: self[place] for option, place, off in _OPTIONS if self[place] != off
        }
        launch(
            name,
            parameters,
            dict(zip(_ARGUMENTS, _arguments_of(self), strict=True), **more),
            outputs,
            scalars,
        )


def _as_hook(mask: Tensor, q: Tensor, k: Tensor, layout: str) -> tuple[Tensor, str]:
    whole = (
        tuple(x.shape[layout.index(axis)] for x, axis in zip((q, q, q, k), "bnss", strict=True))
        if q.dim() == 4
        else ()
    )
    if (
        mask.dtype != torch.bool
        or mask.dim() != len(whole)
        or any(size not in (1, full) for size, full in zip(mask.shape, whole, strict=True))
    ):
        raise tlc.Error(
            "attention: 'mask' must be bool [B, H, Sq, Sk], where any may be 1, and takes no cu_seqlens"
        )
    indices = (
        name if size > 1 else "0"
        for name, size in zip(("batch", "head", "query", "key"), mask.shape, strict=True)
    )
    return mask, f"load 0 {' '.join(indices)}"


_OFF = {"offset": 0, "window_left": -1, "window_right": -1, "dropout": 0, "scale": None, "chunk": 0}
_OPTIONS = [(option, Problem._fields.index(option), off) for option, off in _OFF.items()]
_EARLY = Problem._fields[: Problem._fields.index("causal")]
_LATE = ("sinks", "page_table", "q_scale", "k_scale", "v_scale")
_ARGUMENTS = _EARLY + _LATE
_arguments_of = attrgetter(*_ARGUMENTS)
_TENSORS = (*_ARGUMENTS, "mask")
_TENSOR_PLACES = [Problem._fields.index(name) for name in _TENSORS]
_tensors_of = attrgetter(*_TENSORS)
_SCHEMA = (
    f"Tensor q, Tensor k, {''.join(f'Tensor? {name}, ' for name in _EARLY[2:])}str causal, "
    "SymInt offset, SymInt window_left, SymInt window_right, float? scale, float softcap, str alibi, "
    "float dropout, bool float32_results, int[]? o_order=None, "
    f"{''.join(f'Tensor? {name}=None, ' for name in _LATE)}SymInt chunk=0, int value_dim=0, "
    'Tensor? mask=None, str layout="bsnh", bool deterministic=False'
)


def _allocate(*arguments: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*arguments)
    q, v = problem.q, problem.v
    rank = 4 if problem.cu_seqlens_q is None else 3
    if not q.dim() == rank == problem.k.dim() == (rank if v is None else v.dim()):
        demand_rank("attention", rank, q=q)
        demand_rank(
            "attention",
            rank if problem.page_table is None else 4,
            k=problem.k,
            v=problem.k if v is None else v,
        )
    if (v is None) != (problem.value_dim > 0):
        raise tlc.Error(
            "attention takes either 'v', or value_dim for values that are the first columns of 'k'"
        )
    if problem.dropout > 0 and problem.keep is None and problem.seed_tensor is None:
        raise tlc.Error("attention: dropout needs 'keep' or 'seed_tensor'")
    *batch, queries, heads, _ = q.shape
    shape = (*batch, queries, heads, problem.value_dim if v is None else v.shape[-1])
    rows = (*batch, heads, queries) if problem.layout == "bsnh" else shape[:-1]
    dtype = torch.float32 if problem.float32_results else torch.bfloat16 if q.itemsize == 1 else q.dtype
    order = problem.o_order
    if order is None:
        return q.new_empty(shape, dtype=dtype), q.new_empty(rows, dtype=torch.float32)
    if sorted(order) != list(range(rank)):
        raise tlc.Error(f"attention: o_order is {list(order)}; expected each of o's {rank} axes once")
    return torch.empty_permuted(shape, order, dtype=dtype, device=q.device), q.new_empty(
        rows, dtype=torch.float32
    )


def _compute(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    Problem(*arguments).launch("attention", {}, {}, {"o": outputs[0], "lse": outputs[1]})


def _differentiated(problem: Problem, d_bias: bool) -> list[str]:
    if problem.v is None or problem.page_table is not None or problem.k.itemsize == 1:
        raise tlc.Error("attention has no gradients without 'v', with a 'page_table', or in 8 bits")
    return ["q", "k", "v", *["bias"] * d_bias, *["sinks"] * (problem.sinks is not None)]


def _allocate_gradients(
    d_o: Tensor, d_lse: Tensor | None, o: Tensor, lse: Tensor, d_bias: bool, *arguments: Any
) -> list[Tensor]:
    problem = Problem(*arguments)
    wide = torch.float32 if problem.float32_results else None
    return [
        dense_like(getattr(problem, name), wide if name in "qkv" else None)
        for name in _differentiated(problem, d_bias)
    ]


def _compute_gradients(
    gradients: list[Tensor],
    d_o: Tensor,
    d_lse: Tensor | None,
    o: Tensor,
    lse: Tensor,
    d_bias: bool,
    *arguments: Any,
) -> None:
    problem = Problem(*arguments)
    parameters = {"deterministic": problem.deterministic or torch.are_deterministic_algorithms_enabled()}
    more = {"o": o, "lse": lse, "d_o": with_dense_rows(d_o.to(problem.q.dtype)), "d_lse": d_lse}
    outputs = {f"d_{name}": x for name, x in zip(_differentiated(problem, d_bias), gradients, strict=True)}
    problem.launch("attention_backward", parameters, more, outputs)


forward = define("attention", f"({_SCHEMA}) -> (Tensor, Tensor)", _allocate, _compute, autocast=(0, 1, 2))
backward = define(
    "attention_backward",
    f"(Tensor d_o, Tensor? d_lse, Tensor o, Tensor lse, bool d_bias, {_SCHEMA}) -> Tensor[]",
    _allocate_gradients,
    _compute_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    problem = Problem(*inputs)
    for name in ("alibi_slopes", "q_scale", "k_scale", "v_scale"):
        refuse_gradient("attention", name, getattr(problem, name))
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *_tensors_of(problem))
    ctx.options = list(inputs)
    for place in _TENSOR_PLACES:
        ctx.options[place] = None


def _differentiate(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    o, lse, *tensors = ctx.saved_tensors
    arguments = ctx.options.copy()
    for place, tensor in zip(_TENSOR_PLACES, tensors, strict=True):
        arguments[place] = tensor
    problem = Problem(*arguments)
    d_o = torch.zeros_like(o) if d_o is None else d_o
    d_bias = ctx.needs_input_grad[3]
    gradients = dict(
        zip(_differentiated(problem, d_bias), backward(d_o, d_lse, o, lse, d_bias, *problem), strict=True)
    )
    return tuple(map(gradients.get, Problem._fields))


forward.with_autograd(_differentiate, _save)


def _count_flops(
    q: Sequence[int], k: Sequence[int], v: Sequence[int] | None, *rest: Any, **named: Any
) -> tuple[int, int]:
    """Of q k^T and of the product with v. As PyTorch does, it counts masked pairs too,
    and takes packed sequences to be equally long."""
    problem = Problem(q, k, v, *rest)
    shapes: Any = problem
    keys = k[problem.layout.index("s") - 4]
    if problem.page_table is not None:
        keys *= shapes.page_table[1]
    elif problem.cu_seqlens_k is not None:
        keys //= max(shapes.cu_seqlens_k[0] - 1, 1)
    pairs = prod(q[:-1]) * keys
    return 2 * pairs * q[-1], 2 * pairs * (problem.value_dim if v is None else v[-1])


def _count_backward_flops(*arguments: Any, **named: Any) -> int:
    of_keys, of_values = _count_flops(*arguments[5:])
    return 3 * of_keys + 2 * of_values


register_flop_formula(forward.packet)(lambda *arguments, **named: sum(_count_flops(*arguments)))
register_flop_formula(backward.packet)(_count_backward_flops)


def _draw_seed(dropout: float, q: Tensor) -> Tensor | None:
    """On the device, so that each replay of a CUDA graph has another."""
    return torch.randint(2**63 - 1, (1,), device=q.device) if dropout > 0 else None


def attend_by_heads(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    causal: str,
    scale: float | None,
    dropout: float,
    order: Sequence[int],
) -> Tensor:
    """o alone, of tensors [B, H, S, D]. `order` is that of its axes in memory."""
    if dropout == 0 and only_runs(q, k, v, bias):
        batch, heads, queries, _ = q.shape
        o = torch.empty_permuted((batch, heads, queries, v.shape[3]), order, dtype=q.dtype, device=q.device)
        inputs = {"q": q, "k": k, "v": v, "bias": bias}
        launch(
            "attention",
            {"layout": "bnsh", "causal": causal, "lse": False},
            inputs,
            {"o": o},
            None if scale is None else {"scale": scale},
        )
        return o
    options: dict[str, Any] = {
        "causal": causal,
        "scale": scale,
        "dropout": dropout,
        "o_order": order,
        "layout": "bnsh",
    }
    return forward(*Problem(q, k, v, bias, seed_tensor=_draw_seed(dropout, q), **options))[0]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None = None,
    *,
    causal: str | bool = "none",
    offset: int = 0,
    window_left: int = -1,
    window_right: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    alibi: str = "none",
    dropout: float = 0.0,
    bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    key_lengths: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    keep: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    float32_results: bool = False,
    o_order: Sequence[int] | None = None,
    sinks: Tensor | None = None,
    page_table: Tensor | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    chunk: int = 0,
    value_dim: int = 0,
    mask: Tensor | None = None,
    deterministic: bool = False,
) -> tuple[Tensor, Tensor]:
    """o [B, Sq, H, Dv] and lse [B, H, Sq] of q [B, Sq, H, D], k [B, Sk, Hk, D] and v [B, Sk, Hk, Dv].

    The options are those of docs/attention.md. Both results have gradients, by q, k, v, bias and sinks.
    """
    seed = _draw_seed(dropout, q) if keep is None else None
    if isinstance(causal, bool):
        causal = "bottom_right" if causal else "none"
    tensors = (q, k, v, bias, key_mask, key_lengths, alibi_slopes, keep, cu_seqlens_q, cu_seqlens_k, seed)
    options = (causal, offset, window_left, window_right, scale, softcap, alibi, dropout, float32_results)
    serving = (sinks, page_table, q_scale, k_scale, v_scale, chunk, value_dim)
    o, lse = forward(*tensors, *options, o_order, *serving, mask, "bsnh", deterministic)
    return o, lse
