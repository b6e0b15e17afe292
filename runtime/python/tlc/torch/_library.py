"""How a shipped program becomes an operator in `torch.ops.tlc`."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import tlc
import torch
from torch import Tensor

Tensors = Mapping[str, Tensor | None]

_AUTOCAST = torch.library.Library("tlc", "IMPL")
# Kept for the life of the process, since a CUDA graph may hold their code.
_programs: dict[Hashable, tlc.Program] = {}


def launch(
    name: str,
    parameters: dict[str, Any],
    fixed: Hashable,
    inputs: Tensors,
    outputs: Tensors,
    scalars: Mapping[str, float] | None = None,
) -> None:
    """`fixed` is all that the program takes from its inputs' shapes. Tensors that are None are left out."""
    given = {key: tensor for key, tensor in inputs.items() if tensor is not None}
    form = (name, fixed, *parameters.items(), *given, *(tensor.dtype for tensor in given.values()))
    program = _programs.get(form)
    if program is None:
        program = _programs.setdefault(form, tlc.load(name, parameters, inputs=given, tuned=False))
    written = {key: tensor for key, tensor in outputs.items() if tensor is not None}
    arguments: dict[str, Any] = {**given, **written, **(scalars or {})}
    with torch.cuda.device_of(next(iter(given.values()))):
        program(**arguments)


def size_class(*sizes: int) -> tuple[tuple[int, bool], ...]:
    """For a program that is right at any size, but picks its tiles by magnitude and alignment."""
    return tuple(((size - 1).bit_length(), size % 8 == 0) for size in sizes)


def dense_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def with_dense_rows(gradient: Tensor) -> Tensor:
    """Autograd hands on broadcast views, such as that of a sum, which TMA cannot load."""
    return gradient if gradient.stride(-1) == 1 and 0 not in gradient.stride() else gradient.contiguous()


def demand_rank(operator: str, rank: int, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dim() != rank:
            raise tlc.Error(f"{operator}: '{name}' has {tensor.dim()} dimensions; expected {rank}")


def refuse_gradient(operator: str, name: str, tensor: Tensor | None) -> None:
    if tensor is not None and tensor.requires_grad:
        raise tlc.Error(f"{operator} has no gradient by '{name}'; detach it")


def autocast_operands(*tensors: Tensor) -> list[Tensor]:
    """As autocast hands them to a matrix product: it casts floats on its own device, except float64."""

    def cast(tensor: Tensor) -> Tensor:
        device = tensor.device.type
        is_on = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
        is_cast = is_on and tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(torch.get_autocast_dtype(device)) if is_cast else tensor

    return [cast(tensor) for tensor in tensors]


def define(
    name: str,
    schema: str,
    allocate: Callable[..., Any],
    compute: Callable[..., None],
    autocast: tuple[int, ...] = (),
) -> Any:
    """`allocate(*arguments)` makes the outputs, of fake tensors too, and `compute(outputs, *arguments)` fills
    them. `autocast` has the places of the arguments that take autocast's type."""

    def run(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        compute(outputs, *arguments)
        return outputs

    def run_cast(device: str, *arguments: Any) -> Any:
        cast = [autocast_operands(x)[0] if place in autocast else x for place, x in enumerate(arguments)]
        with torch.autocast(device, enabled=False):
            return operator(*cast)

    operator = torch.library.custom_op(f"tlc::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(allocate)
    if autocast:
        _AUTOCAST.impl(name, partial(run_cast, "cuda"), "AutocastCUDA")
        _AUTOCAST.impl(name, partial(run_cast, "cpu"), "AutocastCPU")
    return operator
