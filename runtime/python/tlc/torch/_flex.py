"""PyTorch's flex_attention, on attention's hooks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tlc
import torch
from tlc.torch._library import define, demand_rank, dense_like, launch, with_dense_rows
from tlc.torch._tracing import Trace
from torch import Tensor

_LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")


class _Problem(NamedTuple):
    """The arguments of the operator. q, k and v are [B, H, S, D]."""

    q: Tensor
    k: Tensor
    v: Tensor
    captured: Sequence[Tensor]
    lists: Sequence[Tensor]  # of a BlockMask
    block_size: Sequence[int]
    score_formula: str
    mask_formula: str
    scale: float | None

    def launch(
        self, name: str, parameters: dict[str, Any], more: dict[str, Any], outputs: dict[str, Any]
    ) -> None:
        parameters |= {
            "layout": "bnsh",
            "score_formula": self.score_formula,
            "mask_formula": self.mask_formula,
        }
        inputs = {"q": self.q, "k": self.k, "v": self.v} | dict(zip(_LISTS, self.lists, strict=False))
        inputs |= {f"captured_{place}": tensor for place, tensor in enumerate(self.captured)}
        scalars = {} if self.scale is None else {"scale": self.scale}
        if self.lists:
            parameters["mask_block_queries"], parameters["mask_block_keys"] = self.block_size
            scalars["mask_columns"] = -(-self.k.shape[2] // self.block_size[1])
        launch(name, parameters, inputs | more, outputs, scalars)


_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, Tensor[] captured, Tensor[] lists, int[] block_size, str score_formula, "
    "str mask_formula, float? scale"
)


def _allocate(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    order = (0, 2, 1, 3) if q.stride(1) < q.stride(2) else (0, 1, 2, 3)
    o = torch.empty_permuted((*q.shape[:3], v.shape[3]), order, dtype=q.dtype, device=q.device)
    return o, q.new_empty(q.shape[:3], dtype=torch.float32)


def _allocate_gradients(
    d_o: Tensor, d_lse: Tensor | None, o: Tensor, lse: Tensor, wanted: list[int], *arguments: Any
) -> list[Tensor]:
    problem = _Problem(*arguments)
    return [*map(dense_like, problem[:3]), *(dense_like(problem.captured[n], torch.float32) for n in wanted)]


def _compute_gradients(
    gradients: list[Tensor],
    d_o: Tensor,
    d_lse: Tensor | None,
    o: Tensor,
    lse: Tensor,
    wanted: list[int],
    *arguments: Any,
) -> None:
    names = ("d_q", "d_k", "d_v", *(f"d_captured_{place}" for place in wanted))
    _Problem(*arguments).launch(
        "attention_backward",
        {"deterministic": torch.are_deterministic_algorithms_enabled()},
        {"o": o, "lse": lse, "d_o": with_dense_rows(d_o), "d_lse": d_lse},
        dict(zip(names, gradients, strict=True)),
    )


_backward = define(
    "flex_attention_backward",
    f"(Tensor d_o, Tensor? d_lse, Tensor o, Tensor lse, int[] wanted, {_SCHEMA}) -> Tensor[]",
    _allocate_gradients,
    _compute_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, captured, lists, *ctx.options = inputs
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, q, k, v, *captured, *lists)
    ctx.count = len(captured)
    ctx.wanted = [
        place
        for place, tensor in enumerate(captured)
        if tensor.requires_grad and _Problem(*inputs).score_formula
    ]


def _differentiate(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
    o, lse, q, k, v, *rest = ctx.saved_tensors
    captured, lists = rest[: ctx.count], rest[ctx.count :]
    d_o = torch.zeros_like(o) if d_o is None else d_o
    d_q, d_k, d_v, *sums = _backward(d_o, d_lse, o, lse, ctx.wanted, q, k, v, captured, lists, *ctx.options)
    d_captured = [dict(zip(ctx.wanted, sums, strict=True)).get(place) for place in range(ctx.count)]
    return d_q, d_k, d_v, d_captured, [None] * len(lists), None, None, None, None


_flex_attention = define(
    "flex_attention",
    f"({_SCHEMA}) -> (Tensor, Tensor)",
    _allocate,
    lambda outputs, *arguments: _Problem(*arguments).launch(
        "attention", {}, {}, {"o": outputs[0], "lse": outputs[1]}
    ),
    autocast=(0, 1, 2),
).with_autograd(_differentiate, _save)


def _trace(
    score_mod: Callable[..., Any] | None, mask_mod: Callable[..., Any] | None, device: torch.device
) -> tuple[str, str, list[Tensor]]:
    trace = Trace(device)
    score = trace.formula(score_mod, of_score=True) if score_mod else ""
    mask = trace.formula(mask_mod, of_score=False) if mask_mod else ""
    return (
        score,
        mask,
        [x.to(device) for x in trace.captured],
    )


def _lists_of(block_mask: Any, query: Tensor, key: Tensor) -> list[Tensor]:
    lists = [x for x in (getattr(block_mask, name) for name in _LISTS) if x is not None]
    lengths = (query.shape[2], key.shape[2])
    if tuple(block_mask.seq_lengths) != lengths:
        raise tlc.Error(f"flex_attention: block_mask is for lengths {block_mask.seq_lengths}, not {lengths}")
    # A mask may lack its first axes.
    lists = [x[(None,) * (3 + place % 2 - x.dim())] for place, x in enumerate(lists)]
    if any(size != 1 and size < own for size, own in zip(lists[0].shape[:2], query.shape, strict=False)):
        raise tlc.Error(
            "flex_attention: block_mask must have one batch or those of query, and one head or those of query"
        )
    return lists


def attend_with_hooks(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None,
    block_mask: Any,
    scale: float | None,
) -> Any:
    has_mask = block_mask is not None
    trace = torch.compiler.disable(_trace) if torch.compiler.is_compiling() else _trace
    score, mask, captured = trace(score_mod, block_mask.mask_mod if has_mask else None, query.device)
    lists, block_size = (
        (_lists_of(block_mask, query, key), block_mask.BLOCK_SIZE) if has_mask else ([], (1, 1))
    )
    return _flex_attention(query, key, value, captured, lists, block_size, score, mask, scale)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: Any = None,
) -> Any:
    """PyTorch's function of this name. `kernel_options` tune PyTorch's kernels, and have no effect here."""
    demand_rank("flex_attention", 4, query=query, key=key, value=value)
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise tlc.Error(
            "flex_attention: query and key have different numbers of heads, which needs enable_gqa=True"
        )
    if return_aux is not None and (return_lse or return_aux.max_scores):
        raise tlc.Error("flex_attention gives no max_scores, and takes return_aux or return_lse but not both")
    key, value = (x.expand(query.shape[0], *x.shape[1:]) if x.shape[0] == 1 else x for x in (key, value))
    o, lse = attend_with_hooks(query, key, value, score_mod, block_mask, scale)
    if return_aux is None:
        return (o, lse) if return_lse else o
    from torch.nn.attention.flex_attention import AuxOutput

    return o, AuxOutput(lse=lse if return_aux.lse else None)
