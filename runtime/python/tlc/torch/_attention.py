"""Attention, its backward pass, and decoding."""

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
    v: Tensor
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

    def launch(
        self, name: str, parameters: dict[str, Any], more: dict[str, Any], outputs: dict[str, Any]
    ) -> None:
        """The program has an option if it is passed its number."""
        parameters |= {"causal": self.causal, "softcap": self.softcap, "alibi": self.alibi}
        scalars = {option: getattr(self, option) for option, off in _OFF if getattr(self, option) != off}
        launch(name, parameters, dict(zip(_TENSORS, self, strict=False)) | more, outputs, scalars)


_OFF = (("offset", 0), ("window_left", -1), ("window_right", -1), ("dropout", 0), ("scale", None))
_TENSORS = Problem._fields[: Problem._fields.index("causal")]
_SCHEMA = (
    f"Tensor q, Tensor k, Tensor v, {''.join(f'Tensor? {name}, ' for name in _TENSORS[3:])}str causal, "
    "SymInt offset, SymInt window_left, SymInt window_right, float? scale, float softcap, str alibi, "
    "float dropout, bool float32_results, int[]? o_order=None"
)


def _allocate(*arguments: Any) -> tuple[Tensor, Tensor]:
    problem = Problem(*arguments)
    q, v = problem.q, problem.v
    demand_rank("attention", 4 if problem.cu_seqlens_q is None else 3, q=q, k=problem.k, v=v)
    if problem.dropout > 0 and problem.keep is None and problem.seed_tensor is None:
        raise tlc.Error("attention: dropout needs 'keep' or 'seed_tensor'")
    *batch, queries, heads, _ = q.shape
    axes = list(range(q.dim()))
    order = axes if problem.o_order is None else problem.o_order
    if sorted(order) != axes:
        raise tlc.Error(f"attention: o_order is {list(order)}; expected each of o's {q.dim()} axes once")
    dtype = torch.float32 if problem.float32_results else q.dtype
    o = torch.empty_permuted((*batch, queries, heads, v.shape[-1]), order, dtype=dtype, device=q.device)
    return o, q.new_empty((*batch, heads, queries), dtype=torch.float32)


def _compute(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    Problem(*arguments).launch("attention", {}, {}, {"o": outputs[0], "lse": outputs[1]})


def _allocate_gradients(
    d_o: Tensor, d_lse: Tensor | None, o: Tensor, lse: Tensor, d_bias: bool, *arguments: Any
) -> list[Tensor]:
    problem = Problem(*arguments)
    gradients = [dense_like(x, torch.float32 if problem.float32_results else None) for x in problem[:3]]
    return [*gradients, dense_like(problem.bias)] if d_bias else gradients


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
    outputs = dict(zip(("d_q", "d_k", "d_v", "d_bias"), gradients, strict=False))
    problem.launch("attention_backward", parameters, more, outputs)


forward = define("attention", f"({_SCHEMA}) -> (Tensor, Tensor)", _allocate, _compute, autocast=(0, 1, 2))
backward = define(
    "attention_backward",
    f"(Tensor d_o, Tensor? d_lse, Tensor o, Tensor lse, bool d_bias, {_SCHEMA}) -> Tensor[]",
    _allocate_gradients,
    _compute_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    refuse_gradient("attention", "alibi_slopes", Problem(*inputs).alibi_slopes)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *inputs[: len(_TENSORS)])
    ctx.options = inputs[len(_TENSORS) :]


def _differentiate(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    o, lse, *tensors = ctx.saved_tensors
    d_o = torch.zeros_like(o) if d_o is None else d_o
    gradients = backward(d_o, d_lse, o, lse, ctx.needs_input_grad[3], *tensors, *ctx.options)
    return (*gradients, *[None] * (len(Problem._fields) - len(gradients)))


forward.register_autograd(_differentiate, setup_context=_save)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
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
) -> tuple[Tensor, Tensor]:
    """o [B, Sq, H, Dv] and lse [B, H, Sq] of q [B, Sq, H, D], k [B, Sk, Hk, D] and v [B, Sk, Hk, Dv].

    The options are those of docs/attention.md. Both results have gradients, by q, k, v and bias.
    """
    # Drawn on the device, so that each replay of a CUDA graph has another.
    seed = torch.randint(2**63 - 1, (1,), device=q.device) if dropout > 0 and keep is None else None
    tensors = (q, k, v, bias, key_mask, key_lengths, alibi_slopes, keep, cu_seqlens_q, cu_seqlens_k, seed)
    options = (causal, offset, window_left, window_right, scale, softcap, alibi, dropout, float32_results)
    o, lse = torch.ops.tlc.attention(*tensors, *options, o_order)
    return o, lse


def _allocate_decode(q: Tensor, k_cache: Tensor, v_cache: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    demand_rank("decode", 3, q=q)
    demand_rank("decode", 4, k_cache=k_cache, v_cache=v_cache)
    return q.new_empty((*q.shape[:2], v_cache.shape[3])), q.new_empty(q.shape[:2], dtype=torch.float32)


def _compute_decode(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    *tensors, scale, softcap, window_left = arguments
    names = ("q", "k_cache", "v_cache", "lengths", "page_table", "alibi_slopes")
    inputs = dict(zip(names, tensors, strict=True))
    scalars = {"window_left": window_left} | ({} if scale is None else {"scale": scale})
    launch("decode", {"softcap": softcap}, inputs, {"o": outputs[0], "lse": outputs[1]}, scalars)


define(
    "decode",
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor? lengths, Tensor? page_table, Tensor? alibi_slopes, "
    "float? scale, float softcap, SymInt window_left) -> (Tensor, Tensor)",
    _allocate_decode,
    _compute_decode,
)


def decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    window_left: int = -1,
) -> tuple[Tensor, Tensor]:
    """o [B, H, Dv] and lse [B, H] of one new token q [B, H, D] over caches [pages, tokens, Hk, D]."""
    o, lse = torch.ops.tlc.decode(
        q, k_cache, v_cache, lengths, page_table, alibi_slopes, scale, softcap, window_left
    )
    return o, lse
