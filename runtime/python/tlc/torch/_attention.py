"""Attention and its backward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tlc
import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, refuse_gradient, with_dense_rows
from torch import Tensor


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

    def launch(
        self, name: str, parameters: dict[str, Any], more: dict[str, Any], outputs: dict[str, Any]
    ) -> None:
        """The program has an option if it is passed its number."""
        parameters |= {"causal": self.causal, "softcap": self.softcap, "alibi": self.alibi}
        if self.v is None:
            parameters["value_dim"] = self.value_dim
        scalars = {option: getattr(self, option) for option, off in _OFF if getattr(self, option) != off}
        launch(name, parameters, {key: getattr(self, key) for key in _TENSORS} | more, outputs, scalars)


_OFF = (
    ("offset", 0),
    ("window_left", -1),
    ("window_right", -1),
    ("dropout", 0),
    ("scale", None),
    ("chunk", 0),
)
_EARLY = Problem._fields[: Problem._fields.index("causal")]
_LATE = ("sinks", "page_table", "q_scale", "k_scale", "v_scale")
_TENSORS = _EARLY + _LATE
_SCHEMA = (
    f"Tensor q, Tensor k, {''.join(f'Tensor? {name}, ' for name in _EARLY[2:])}str causal, "
    "SymInt offset, SymInt window_left, SymInt window_right, float? scale, float softcap, str alibi, "
    "float dropout, bool float32_results, int[]? o_order=None, "
    f"{''.join(f'Tensor? {name}=None, ' for name in _LATE)}SymInt chunk=0, int value_dim=0"
)


def _allocate(*arguments: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*arguments)
    q, v = problem.q, problem.v
    rank = 4 if problem.cu_seqlens_q is None else 3
    demand_rank("attention", rank, q=q)
    demand_rank(
        "attention", rank if problem.page_table is None else 4, k=problem.k, v=problem.k if v is None else v
    )
    if (v is None) != (problem.value_dim > 0):
        raise tlc.Error(
            "attention takes either 'v', or value_dim for values that are the first columns of 'k'"
        )
    if problem.dropout > 0 and problem.keep is None and problem.seed_tensor is None:
        raise tlc.Error("attention: dropout needs 'keep' or 'seed_tensor'")
    *batch, queries, heads, _ = q.shape
    axes = list(range(q.dim()))
    order = axes if problem.o_order is None else problem.o_order
    if sorted(order) != axes:
        raise tlc.Error(f"attention: o_order is {list(order)}; expected each of o's {q.dim()} axes once")
    dtype = torch.float32 if problem.float32_results else torch.bfloat16 if q.itemsize == 1 else q.dtype
    columns = problem.value_dim if v is None else v.shape[-1]
    o = torch.empty_permuted((*batch, queries, heads, columns), order, dtype=dtype, device=q.device)
    return o, q.new_empty((*batch, heads, queries), dtype=torch.float32)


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
    parameters = {"deterministic": torch.are_deterministic_algorithms_enabled()}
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
    ctx.save_for_backward(*output, *(getattr(problem, name) for name in _TENSORS))
    ctx.options = {name: x for name, x in problem._asdict().items() if name not in _TENSORS}


def _differentiate(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    o, lse, *tensors = ctx.saved_tensors
    problem = Problem(**dict(zip(_TENSORS, tensors, strict=True)), **ctx.options)
    d_o = torch.zeros_like(o) if d_o is None else d_o
    d_bias = ctx.needs_input_grad[3]
    gradients = dict(
        zip(_differentiated(problem, d_bias), backward(d_o, d_lse, o, lse, d_bias, *problem), strict=True)
    )
    return tuple(gradients.get(name) for name in Problem._fields)


forward.register_autograd(_differentiate, setup_context=_save)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor | None = None,
    *,
    causal: str = "none",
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
) -> tuple[Tensor, Tensor]:
    """o [B, Sq, H, Dv] and lse [B, H, Sq] of q [B, Sq, H, D], k [B, Sk, Hk, D] and v [B, Sk, Hk, Dv].

    The options are those of docs/attention.md. Both results have gradients, by q, k, v, bias and sinks.
    """
    # Drawn on the device, so that each replay of a CUDA graph has another.
    seed = torch.randint(2**63 - 1, (1,), device=q.device) if dropout > 0 and keep is None else None
    tensors = (q, k, v, bias, key_mask, key_lengths, alibi_slopes, keep, cu_seqlens_q, cu_seqlens_k, seed)
    options = (causal, offset, window_left, window_right, scale, softcap, alibi, dropout, float32_results)
    serving = (sinks, page_table, q_scale, k_scale, v_scale, chunk, value_dim)
    o, lse = torch.ops.tlc.attention(*tensors, *options, o_order, *serving)
    return o, lse
