"""Finds attention that is written out by hand in a graph from TorchDynamo.

From a softmax, the search goes up to a product, through elementwise steps, and down
to another product. Whatever made q, k and v, and whatever uses the result, is no part of the pattern: the
kernel takes any strides.
"""

import re
from dataclasses import dataclass
from typing import Any

import tlc
import torch
from tlc.torch._tracing import Trace, Value
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node, map_arg

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
LARGEST_HEAD = 256
# A score that is set this low, once scaled, has no weight beside one that is not.
HIDING_SCORE = -1e4

CASTS = {"to", "type", "type_as", "float", "half", "bfloat16", "contiguous", "clone"}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
VIEWS = RESHAPES | {"transpose", "permute", "expand", "getitem", "getattr"}
ARITHMETIC = {
    "add": "add",
    "iadd": "add",
    "sub": "sub",
    "isub": "sub",
    "mul": "mul",
    "imul": "mul",
    "div": "div",
    "truediv": "div",
    "itruediv": "div",
}


@dataclass(frozen=True)
class Match:
    """Each order permutes an operand to [..., rows, columns], and the last one permutes o to the result."""

    q: tuple[Node, list[int]]
    k: tuple[Node, list[int]]
    v: tuple[Node, list[int]]
    steps: list[tuple[Any, ...]]  # each a kind and its operands, in order
    dropout: float
    result_order: list[int]
    dtype: torch.dtype  # that holds q, k and v exactly
    chain: list[Node]  # from the first product to the second
    is_affine: bool  # the steps come to one scale and one bias


def name_of(node: Node) -> str:
    """The same for a method, a function of PyTorch and an operator of Python."""
    if node.op == "call_method":
        return str(node.target)
    module = getattr(node.target, "__module__", None) or ""
    is_known = node.op == "call_function" and module.partition(".")[0] in ("torch", "_operator", "builtins")
    return (
        str(getattr(node.target, "__name__", "")) if is_known and not module.startswith("torch._ops") else ""
    )


def tensor_of(node: Any) -> Tensor | None:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return value if isinstance(value, Tensor) else None


def _example(node: Node) -> Tensor:
    return node.meta["example_value"]


def _argument(node: Node, place: int, name: str, default: Any = None) -> Any:
    return node.args[place] if place < len(node.args) else node.kwargs.get(name, default)


def _only_user(node: Node) -> Node | None:
    """Dynamo leaves unused queries of sizes behind."""
    users = [user for user in node.users if user.users or name_of(user) != "size"]
    return users[0] if len(users) == 1 and _is_float(users[0]) else None


def _is_float(node: Any) -> bool:
    tensor = tensor_of(node)
    return tensor is not None and tensor.dtype in FLOATS and tensor.dim() >= 2


def _exact_dtype(node: Node) -> torch.dtype:
    """A float32 tensor that was widened from 16 bits can be narrowed again."""
    while (
        _example(node).dtype == torch.float32 and name_of(node) in CASTS | VIEWS and _is_float(node.args[0])
    ):
        node = node.args[0]
    return _example(node).dtype


def _product(node: Node) -> tuple[list[Node], list[str], str] | None:
    """The factors, their axes and those of the result. A matmul has only its last two axes named."""
    name = name_of(node)
    if name in ("matmul", "bmm", "mm") and not node.kwargs and all(map(_is_float, node.args)):
        return list(node.args), ["ik", "kj"], "ij"
    if name == "baddbmm" and "out" not in node.kwargs:
        return [_argument(node, 1, "batch1"), _argument(node, 2, "batch2")], ["ik", "kj"], "ij"
    if name == "einsum" and len(node.args) == 3 and all(map(_is_float, node.args[1:])):
        # An ellipsis may lead the terms, if it is not summed over.
        terms = re.fullmatch(r"(\.{3})?(\w+),(\.{3})?(\w+)->(\.{3})?(\w+)", node.args[0].replace(" ", ""))
        if terms and (terms[5] or not (terms[1] or terms[3])):
            return list(node.args[1:]), [terms[2], terms[4]], terms[6]
    return None


def _order(node: Node, axes: str, wanted: str) -> list[int] | None:
    """Axes without a name come first, and stay."""
    if sorted(axes) != sorted(wanted) or len(set(axes)) != len(axes):
        return None
    unnamed = _example(node).dim() - len(axes)
    return [*range(unnamed), *(unnamed + axes.index(axis) for axis in wanted)]


def _queries_and_keys(node: Node) -> list[tuple[Node, list[int]]] | None:
    if not (product := _product(node)) or len(product[2]) < 2:
        return None
    factors, axes, result = product
    depth = "".join(set(axes[0]) - set(result))
    found = []
    for rows in result[-2:]:
        place = int(rows not in axes[0])
        order = _order(factors[place], axes[place], result[:-2] + rows + depth)
        if len(depth) != 1 or not order or not 1 <= _example(factors[place]).shape[order[-1]] <= LARGEST_HEAD:
            return None
        found.append((factors[place], order))
    return found


def _values(node: Node, weights: Node) -> tuple[tuple[Node, list[int]], list[int]] | None:
    """With the order of the result."""
    if not (product := _product(node)) or product[0].count(weights) != 1 or name_of(node) == "baddbmm":
        return None
    factors, axes, result = product
    place = factors.index(weights)
    values, own = factors[1 - place], axes[place]
    width = "".join(set(axes[1 - place]) - set(own))
    order = _order(values, axes[1 - place], own[:-2] + own[-1:] + width)
    result_order = _order(node, own[:-1] + width, result)
    if len(own) < 2 or len(width) != 1 or not order or not result_order:
        return None
    shape = [_example(node).shape[result_order.index(axis)] for axis in range(len(result_order))]
    fits = tuple(shape[:-1]) == tuple(_example(weights).shape[:-1]) and 1 <= shape[-1] <= LARGEST_HEAD
    return (
        ((values, order), result_order)
        if fits and _example(values).shape[order[-2]] == _example(weights).shape[-1]
        else None
    )


def _is_scalar(operand: Any) -> bool:
    if not isinstance(operand, Node):
        return isinstance(operand, int | float)
    value = operand.meta.get("example_value")
    return (
        bool(value.numel() == 1)
        if isinstance(value, Tensor)
        else isinstance(value, torch.SymInt | torch.SymFloat)
    )


def _step(node: Node, scores: Node) -> tuple[Any, ...] | None:
    """What `node` does to `scores` if the kernel can do it too. A cast is the empty step."""
    before, after = _example(scores), _example(node)
    name = name_of(node).removesuffix("_")
    if before.device != after.device or [*node.args, *node.kwargs.values()].count(scores) != 1:
        return None
    place = node.args.index(scores) if scores in node.args else -1
    if (
        name in RESHAPES
        and place == 0
        and before.shape[-2:] == after.shape[-2:]
        and before.dtype == after.dtype
    ):
        return ("reshape", name, node.args[1:], node.kwargs)
    if before.shape != after.shape:
        return None
    if name in CASTS and place == 0:
        return ()
    if name in ARITHMETIC and not node.kwargs and len(node.args) == 2:
        kind, operand = ARITHMETIC[name], node.args[1 - place]
        is_usable = _is_scalar(operand) if kind in ("mul", "div") else tensor_of(operand) is not None
        # Only these commute, and change neither operand.
        if is_usable and (place == 0 or name_of(node) in ("add", "mul")):
            return kind, operand
    if name == "masked_fill" and place == 0:
        return ("fill", _argument(node, 1, "mask"), _argument(node, 2, "value"), True)
    if name == "where" and node.op == "call_function" and len(node.args) == 3 and place > 0:
        return ("fill", node.args[0], node.args[3 - place], place == 2)
    return _traced_step(node, place)


def _traced_step(node: Node, place: int) -> tuple[Any, ...] | None:
    """Any other step that a hook can take. Its arguments have None in the place of the scores."""
    name, trace = name_of(node), Trace(_example(node).device)
    if place < 0 or node.kwargs.get("inplace") or (name == "where" and node.op == "call_method"):
        return None

    def stand_in(operand: Node) -> Value:
        tensor = tensor_of(operand)
        return trace.value(1.0) if tensor is None else trace.value(1, tensor.dtype)

    try:
        trace.call(name, *map_arg(node.args, stand_in), **map_arg(node.kwargs, stand_in))
    except tlc.Error:
        return None
    return "call", name, place, (*node.args[:place], None, *node.args[place + 1 :]), node.kwargs


def _own_steps(product: Node) -> list[tuple[Any, ...]] | None:
    """Those of baddbmm."""
    if name_of(product) != "baddbmm":
        return []
    alpha, beta = (product.kwargs.get(name, 1) for name in ("alpha", "beta"))
    if not isinstance(alpha, int | float) or not isinstance(beta, int | float):
        return None
    if beta == 0:
        return [("mul", alpha)]
    return [("mul", alpha / beta), ("add", _argument(product, 0, "input")), *[("mul", beta)] * (beta != 1)]


def _fills_hide(steps: list[tuple[Any, ...]]) -> bool:
    """The kernel can only add to a score, which does as well as setting it if the number is low enough.
    A later term could bring the other scores down to a finite one."""
    factor: float | None = 1.0
    highest = HIDING_SCORE
    for kind, *operands in reversed(steps):
        if kind in ("mul", "div"):
            is_known = factor is not None and isinstance(operands[0], int | float) and operands[0] != 0
            factor = factor * operands[0] ** (1 if kind == "mul" else -1) if is_known else None
        elif kind in ("add", "sub"):
            highest = -torch.inf
        elif kind == "fill" and not (
            factor and isinstance(operands[1], int | float) and operands[1] * factor <= highest
        ):
            return False
    return True


def _path_to(node: Node) -> tuple[list[Node], list[tuple[Any, ...]]] | None:
    """From a product to `node`, with the steps on the way."""
    if _queries_and_keys(node):
        return None if (steps := _own_steps(node)) is None else ([node], steps)
    for scores in filter(_is_float, node.all_input_nodes):
        if (
            _only_user(scores) is node
            and (step := _step(node, scores)) is not None
            and (path := _path_to(scores))
        ):
            return [*path[0], node], [*path[1], step] if step else path[1]
    return None


def _has_effects(node: Node) -> bool:
    """It may change a tensor, or a mode such as autocast."""
    value, name = node.meta.get("example_value"), name_of(node)
    if node.op in ("placeholder", "get_attr") or name in CASTS | VIEWS | {"size", "bool", "int", "long"}:
        return False
    in_place = any(value is argument.meta.get("example_value") for argument in node.all_input_nodes)
    return (
        value is None
        or not name
        or (name.endswith("_") and not name.endswith("__"))
        or in_place
        or "out" in node.kwargs
    )


def _can_hook(softmax: Node, steps: list[tuple[Any, ...]]) -> bool:
    """The gradients of a hook's tensors are not deterministic."""
    operands: list[Node] = []
    map_arg(steps, operands.append)
    learns = any(getattr(tensor_of(operand), "requires_grad", False) for operand in operands)
    return (
        _example(softmax).dim() <= 4
        and all(kind != "reshape" for kind, *_ in steps)
        and not (learns and torch.are_deterministic_algorithms_enabled())
    )


def is_pytorchs_attention(node: Node) -> bool:
    if node.target is not torch.nn.functional.scaled_dot_product_attention:
        return False
    operands = [tensor_of(_argument(node, *place)) for place in enumerate(("query", "key", "value"))]
    return all(
        isinstance(x, FakeTensor)
        and x.dtype in FLOATS
        and not x.is_nested
        and 1 <= x.shape[-1] <= LARGEST_HEAD
        for x in operands
    )


def match_at(softmax: Node) -> Match | None:
    scores = softmax.args[0] if softmax.args else None
    if (
        name_of(softmax) not in ("softmax", "special_softmax")
        or not _is_float(softmax)
        or not _is_float(scores)
    ):
        return None
    if (
        _argument(softmax, 1, "dim") not in (-1, _example(softmax).dim() - 1)
        or _only_user(scores) is not softmax
    ):
        return None
    if not (path := _path_to(scores)):
        return None
    chain, steps = [*path[0], softmax], path[1]
    kept = 1.0
    while (node := _only_user(chain[-1])) and not (values := _values(node, chain[-1])):
        if name_of(node) == "dropout" and node.target is torch.nn.functional.dropout:
            rate, training = _argument(node, 1, "p", 0.5), _argument(node, 2, "training", True)
            if not isinstance(rate, int | float):
                return None
            kept *= 1 - rate if training else 1
        elif (step := _step(node, chain[-1])) is None or (step and step[0] != "reshape"):
            return None
        elif step:
            steps.append(step)
        chain.append(node)
    if not node or not values or not (factors := _queries_and_keys(chain[0])):
        return None
    chain.append(node)
    is_affine = _fills_hide(steps) and all(kind != "call" for kind, *_ in steps)
    if not is_affine and (kept != 1 or not _can_hook(softmax, steps)):
        return None

    # The fused call reads its operands later than the steps did.
    if any(
        _has_effects(other) for other in node.graph.nodes if chain[0] < other < node and other not in chain
    ):
        return None
    dtype = _example(node).dtype
    if _example(chain[0]).dtype == torch.float32:
        for factor, _ in factors:
            dtype = torch.promote_types(dtype, _exact_dtype(factor))
    else:
        dtype = torch.promote_types(dtype, _example(chain[0]).dtype)
    return Match(factors[0], factors[1], values[0], steps, 1 - kept, values[1], dtype, chain, is_affine)
