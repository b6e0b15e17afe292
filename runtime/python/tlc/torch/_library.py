"""How a shipped program becomes an operator in `torch.ops.tlc`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tlc
import torch
from torch import Tensor

Tensors = Mapping[str, Tensor | None]

_AUTOCAST = torch.library.Library("tlc", "IMPL")
# Kept for the life of the process, since a CUDA graph may hold their code.
_programs = {name: tlc.ProgramCache(name) for name in tlc.programs()}


def launch(
    name: str,
    parameters: dict[str, Any],
    inputs: Tensors,
    outputs: Tensors,
    scalars: Mapping[str, float] | None = None,
) -> None:
    """Tensors that are None are left out."""
    arguments: dict[str, Any] = {key: x for key, x in {**inputs, **outputs}.items() if x is not None}
    with torch.cuda.device_of(next(iter(arguments.values()))):
        arguments.update(scalars or ())
        _programs[name].get(parameters, arguments)(**arguments)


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
    """As autocast hands them to a matrix product: it casts floats on its own device, except float64.
    8-bit floats stay too."""

    def cast(tensor: Tensor) -> Tensor:
        device = tensor.device.type
        is_on = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
        is_cast = is_on and tensor.is_floating_point() and tensor.itemsize in (2, 4)
        return tensor.to(torch.get_autocast_dtype(device)) if is_cast else tensor

    return [cast(tensor) for tensor in tensors]


def define(
    name: str,
    schema: str,
    allocate: Callable[..., Any],
    compute: Callable[..., None],
    autocast: tuple[int, ...] = (),
    mutates: tuple[str, ...] = (),
) -> Any:
    """`allocate(*arguments)` makes the outputs, of fake tensors too, and `compute(outputs, *arguments)` fills
    them. `autocast` has the places of the arguments that take autocast's type."""

    def run(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        compute(outputs, *arguments)
        return outputs

    def run_cast(device: str, *arguments: Any) -> Any:
        cast = [
            autocast_operands(x)[0] if place in autocast and x is not None else x
            for place, x in enumerate(arguments)
        ]
        with torch.autocast(device, enabled=False):
            return operator(*cast)

    operator = torch.library.custom_op(f"tlc::{name}", run, mutates_args=mutates, schema=schema)
    operator.register_fake(allocate)
    if autocast:
        _AUTOCAST.impl(name, partial(run_cast, "cuda"), "AutocastCUDA")
        _AUTOCAST.impl(name, partial(run_cast, "cpu"), "AutocastCPU")
    return operator
