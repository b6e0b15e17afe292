"""A user's own program as an operator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from os import PathLike
from typing import Any

import tlc
import torch
from tlc.torch._library import launch, with_dense_rows
from tlc.torch._operator import Operator
from torch import Tensor

Source = str | PathLike[str]

_DTYPES = {
    **{"bool": torch.bool, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32},
    **{"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2},
    **{
        f"{kind[0]}{bits}": getattr(torch, f"{kind}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# They stay for the life of the process, since a graph may hold them.
_operators: dict[str, Operator] = {}


def _example(size: Any) -> Any:
    """Of a symbolic size, without tying the compiled code to it."""
    return size.node.hint if isinstance(size, torch.SymInt) and size.node.hint is not None else size


def _listed(results: Any) -> Sequence[Tensor]:
    return () if results is None else (results,) if isinstance(results, Tensor) else results


class _Program:
    """The operator's arguments are the tensors that it reads or changes, and then its numbers."""

    def __init__(self, source: Source, parameters: Mapping[str, Any]) -> None:
        self.cache, self.parameters = tlc.ProgramCache(source), dict(parameters)
        usual = self.cache.get(self.parameters, {})
        self.name = usual.name
        taken = [x for x in usual.tensors if x.use in ("input", "inout")]
        self.inputs = [x.name for x in taken]
        self.outputs = [x.name for x in usual.tensors if x.use == "output"]
        if not taken:
            raise tlc.Error(f"custom_op: {self.name} reads no tensor, so nothing says where it runs")
        known = {extent for x in taken for extent in x.extents}
        self.numbers = [*usual.scalars, *(size for size in usual.sizes if size not in known)]
        self.mutates = tuple(f"t{place}" for place, x in enumerate(taken) if x.use == "inout")

        # Inductor's cache knows an operator only by its name.
        digest = sha256(f"{usual.emit('tile')}{self.parameters}".encode()).hexdigest()[:12]
        name = f"tlc_custom::op_{digest}_{sum(digest in other for other in _operators)}"
        declared = [
            f"Tensor(a{n}!) t{n}" if f"t{n}" in self.mutates else f"Tensor t{n}" for n in range(len(taken))
        ]
        declared += [f"Scalar? n{place}" for place in range(len(self.numbers))]
        schema = f"({', '.join(declared)}) -> ({', '.join(['Tensor'] * len(self.outputs))})"
        self.operator = _operators[name] = Operator(
            name, schema, self._allocate, self._compute, mutates=self.mutates
        )

    def split(self, arguments: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
        numbers = zip(self.numbers, arguments[len(self.inputs) :], strict=True)
        return dict(zip(self.inputs, arguments, strict=False)), {
            name: x for name, x in numbers if x is not None
        }

    def _allocate(self, *arguments: Any) -> Any:
        if not self.outputs:
            return None
        tensors, numbers = self.split(arguments)
        for name, x in tensors.items():
            if x.dtype not in _DTYPE_NAMES:
                raise tlc.Error(f"{self.name}: '{name}' is {x.dtype}, which tlc does not have")
        given: dict[str, Any] = {
            name: (_DTYPE_NAMES[x.dtype], [*map(_example, x.shape)]) for name, x in tensors.items()
        }
        given |= {name: _example(x) for name, x in numbers.items() if not isinstance(x, torch.SymFloat)}
        program = self.cache.get(self.parameters, given)
        shapes, declared = program.shapes(**given), {x.name: x for x in program.tensors}

        # An extent that an input or a number has stays symbolic. `int` ties the compiled code to a value.
        symbols = {name: x for name, x in numbers.items() if isinstance(x, int | torch.SymInt)}
        for name, x in tensors.items():
            for extent, size in zip(declared[name].extents, x.shape, strict=True):
                symbols[extent] = int(size) if extent.isdigit() else size
        wanted = [extent for name in self.outputs for extent in declared[name].extents]
        if not all(extent.isdigit() or (extent in symbols and "..." not in extent) for extent in wanted):
            for size in symbols.values():
                int(size)
            symbols = {}
        outputs = [
            arguments[0].new_empty(
                [symbols.get(*pair) for pair in zip(declared[name].extents, shapes[name], strict=True)],
                dtype=_DTYPES[declared[name].dtype],
            )
            for name in self.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _compute(self, outputs: Any, *arguments: Any) -> None:
        tensors, numbers = self.split(arguments)
        launch(
            self.cache,
            self.parameters,
            tensors,
            dict(zip(self.outputs, _listed(outputs), strict=True)),
            numbers,
        )


def _demand_among(names: Iterable[str], known: Sequence[str], message: str) -> None:
    for name in names:
        if name not in known:
            raise tlc.Error(f"{message} '{name}'; it can have {', '.join(known)}")


def _connect(forward: _Program, backward: _Program) -> None:
    values = [*forward.inputs, *forward.outputs]
    seeds = [f"d_{name}" for name in forward.outputs]
    if forward.mutates or backward.mutates:
        raise tlc.Error("custom_op: programs that change their inputs cannot have gradients")
    _demand_among(backward.inputs, values + seeds, f"custom_op: {backward.name} reads the unknown tensor")
    _demand_among(
        backward.outputs,
        [f"d_{name}" for name in forward.inputs],
        f"custom_op: {backward.name} gives the unknown tensor",
    )
    saved = [name for name in backward.inputs if name in values]

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors, ctx.numbers = forward.split(inputs)
        for name, x in tensors.items():
            if x.requires_grad and f"d_{name}" not in backward.outputs:
                raise tlc.Error(f"{backward.name} gives no 'd_{name}'; detach '{name}'")
        tensors |= dict(zip(forward.outputs, _listed(output), strict=True))
        ctx.mark_non_differentiable(
            *(tensors[name] for name in forward.outputs if f"d_{name}" not in backward.inputs)
        )
        ctx.save_for_backward(*(tensors[name] for name in saved))

    def differentiate(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        tensors = dict(zip(saved, ctx.saved_tensors, strict=True))
        tensors |= {
            name: with_dense_rows(x)
            for name, x in zip(seeds, gradients, strict=True)
            if name in backward.inputs
        }
        results = backward.operator(
            *(tensors[name] for name in backward.inputs), *map(ctx.numbers.get, backward.numbers)
        )
        found = dict(zip(backward.outputs, _listed(results), strict=True))
        return *(found.get(f"d_{name}") for name in forward.inputs), *[None] * len(forward.numbers)

    forward.operator.with_autograd(differentiate, save)


def custom_op(
    program: Source,
    backward: Source | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    backward_parameters: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """A function that takes the program's input tensors, in order or by name, and its scalars by name.

    It gives the outputs: one tensor, or a tuple. `backward` reads any of the program's tensors by name and
    `d_y` for an output y, and gives `d_x` for an input x.
    """
    forward = _Program(program, parameters or {})
    if backward is not None:
        _connect(forward, _Program(backward, backward_parameters or {}))
    name, inputs, numbers, operator = forward.name, forward.inputs, forward.numbers, forward.operator

    def call(*tensors: Tensor, **named: Any) -> Any:
        rest = inputs[len(tensors) :]
        _demand_among(named, rest + numbers, f"{name} has no further argument")
        given = [*tensors, *(named.get(key) for key in rest)]
        if len(given) != len(inputs) or not all(isinstance(x, Tensor) for x in given):
            raise tlc.Error(f"{name} takes the tensors {', '.join(inputs)}, and numbers only by name")
        for key in numbers:
            if isinstance(named.get(key), Tensor):
                raise tlc.Error(f"{name}: '{key}' must be a number, and not a tensor")
        return operator(*given, *(named.get(key) for key in numbers))

    return call
