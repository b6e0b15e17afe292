"""A backend for torch.compile that puts tlc's kernel in place of attention that is written out by hand."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from tlc.torch._flex import attend_with_hooks
from tlc.torch._patterns import is_pytorchs_attention, match_at, name_of, tensor_of
from tlc.torch._sdpa import broadcast_attention, scaled_dot_product_attention
from tlc.torch._tracing import Value
from torch import Tensor
from torch.fx import GraphModule, Node

Steps = Sequence[tuple[Any, ...]]

_log = logging.getLogger("tlc.torch")


def _attend_affinely(q: Tensor, k: Tensor, v: Tensor, steps: Steps, dropout: float) -> Tensor:
    """The steps are affine in the scores, so they come to one scale and one bias."""
    dtype = q.dtype
    first_batch = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2])
    # Has the scores' shape, as each reshape changes it, and no memory.
    scores = q.new_zeros(()).expand(*first_batch, q.shape[-2], k.shape[-2])
    scale, frame = 1.0, scores.shape  # the bias and the filled places broadcast to the frame
    bias: Tensor | None = None
    filled: Tensor | None = None
    for kind, operand, *more in steps:
        if kind == "reshape":
            scores = getattr(scores, operand)(*more[0], **more[1])
        elif kind in ("mul", "div"):
            factor = operand.float().reshape(()) if isinstance(operand, Tensor) else operand
            factor = factor if kind == "mul" else 1 / factor
            if isinstance(factor, Tensor):
                q = q * factor
            else:
                scale *= factor
            bias = None if bias is None else bias.float() * factor
        else:
            if frame != scores.shape:
                bias, filled = (
                    x if x is None else x.expand(frame).reshape(scores.shape) for x in (bias, filled)
                )
            frame = scores.shape
            if kind == "fill":
                value, where_true = more
                mask = operand if where_true else ~operand
                exact = dtype if value == -torch.inf else torch.float32
                bias = torch.where(
                    mask, value, q.new_zeros((), dtype=exact) if bias is None else bias.float()
                )
                if value != -torch.inf:
                    filled = mask if filled is None else filled | mask
            else:
                term = (operand if operand.dtype in (dtype, torch.float32) else operand.float()).to(q.device)
                term = term if kind == "add" else -term
                bias = term if bias is None else bias.float() + term

    def in_frame(tensor: Tensor, batch: Sequence[int]) -> Tensor:
        if tuple(batch) == tuple(frame[:-2]):
            return tensor
        return tensor.expand(*batch, *tensor.shape[-2:]).reshape(*frame[:-2], *tensor.shape[-2:])

    q, k, v = in_frame(q, first_batch), in_frame(k, first_batch), in_frame(v, scores.shape[:-2])
    if filled is not None and bias is not None:
        # A row that is filled throughout has equal weights, whatever its query.
        q = torch.where((filled | bias.isneginf()).all(-1, keepdim=True), 0, q)
    o = broadcast_attention(q, k, v, bias, dropout, scale=scale)
    return o.view(*scores.shape[:-1], o.shape[-1])


def _apply(steps: Steps, score: Value, *position: Value) -> Any:
    def at(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        axes = zip(position[len(position) - x.dim() :], x.shape, strict=True)
        return score.trace.index(x, tuple(index if size > 1 else 0 for index, size in axes))

    call = score.trace.call
    for kind, operand, *more in steps:
        if kind == "call":
            place, arguments, named = more
            arguments = [score if n == place else at(x) for n, x in enumerate(arguments)]
            score = call(operand, *arguments, **{name: at(x) for name, x in named.items()})
        elif kind == "fill":
            score = call("where", at(operand), *(at(more[0]), score)[:: 1 if more[1] else -1])
        else:
            score = call(kind, score, at(operand))
    return score


def _attend_with_a_hook(q: Tensor, k: Tensor, v: Tensor, steps: Steps) -> Tensor:
    """For any steps, on scores of up to four axes."""
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    q, k, v = (x.expand(*batch, *x.shape[-2:])[(None,) * (2 - len(batch))] for x in (q, k, v))
    o, _ = attend_with_hooks(q, k, v, partial(_apply, steps), None, 1.0)
    return o.contiguous().view(*batch, *o.shape[-2:])


def fused_attention(
    operands: Sequence[tuple[Tensor, list[int]]],
    steps: Steps,
    is_affine: bool,
    dropout: float,
    dtype: torch.dtype,
    result_order: list[int],
    result_dtype: torch.dtype,
) -> Tensor:
    q, k, v = (tensor.permute(order).to(dtype) for tensor, order in operands)
    o = _attend_affinely(q, k, v, steps, dropout) if is_affine else _attend_with_a_hook(q, k, v, steps)
    # It is contiguous, as the product was, which a later view may count on.
    return o.to(result_dtype).permute(result_order)


def _drop_side_uses(module: GraphModule) -> None:
    """A chain's tensors must have one user each. The users of x after `x.add_(y)` become users of that node,
    which is the same tensor, and `y.type_as(x)` names its type."""
    for node in module.graph.nodes:
        name = name_of(node) if node.op == "call_method" else ""
        if name == "type_as" and (result := tensor_of(node)) is not None:
            node.target, node.args, node.kwargs = "to", (node.args[0], result.device, result.dtype), {}
        elif name in ("add_", "sub_", "mul_", "div_", "masked_fill_"):
            updated: Node = node.args[0]
            for user in [user for user in updated.users if user > node]:
                user.replace_input_with(updated, node)


def fuse_attention(module: GraphModule) -> int:
    """Rewrites every attention in a graph that torch.compile hands to a backend, and gives their number."""
    _drop_side_uses(module)
    graph, count = module.graph, 0
    for node in list(graph.nodes):
        if is_pytorchs_attention(node):
            node.target, count = scaled_dot_product_attention, count + 1
        if not (match := match_at(node)):
            continue
        last = match.chain[-1]
        result = last.meta["example_value"]
        with graph.inserting_before(last):
            arguments = (
                [match.q, match.k, match.v],
                match.steps,
                match.is_affine,
                match.dropout,
                match.dtype,
                match.result_order,
                result.dtype,
            )
            fused = graph.call_function(fused_attention, arguments)
        last.replace_all_uses_with(fused, propagate_meta=True)
        for old in reversed(match.chain):
            for unused in list(old.users):
                graph.erase_node(unused)
            graph.erase_node(old)
        count += 1
    module.recompile()
    # Checkpointed functions and the branches of torch.cond are graphs of their own.
    return count + sum(fuse_attention(child) for child in module.children() if isinstance(child, GraphModule))


class FusingBackend:
    """A backend that fuses attention, and leaves the rest to the backend `then`."""

    def __init__(self, then: str | Callable[..., Any] = "inductor") -> None:
        self.then = then
        self.fused = 0
        """How many it has rewritten, in all graphs so far."""

    def __call__(self, module: GraphModule, example_inputs: list[Tensor], **options: Any) -> Any:
        count = fuse_attention(module)
        self.fused += count
        _log.info("fused %d attention patterns in a graph", count)
        return torch._dynamo.lookup_backend(self.then)(module, example_inputs, **options)
