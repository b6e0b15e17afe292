"""How a shipped program becomes an operator in `torch.ops.tlc`."""

from collections.abc import Mapping
from typing import Any

import tlc
import torch
from tlc.torch._operator import Operator
from torch import Tensor

Tensors = Mapping[str, Tensor | None]

# Kept for the life of the process, since a CUDA graph may hold their code.
_programs = {name: tlc.ProgramCache(name) for name in tlc.programs()}


def launch(
    program: str | tlc.ProgramCache,
    parameters: dict[str, Any],
    inputs: Tensors,
    outputs: Tensors,
    scalars: Mapping[str, float] | None = None,
) -> None:
    """Tensors that are None are left out. The first one is not."""
    cache = _programs[program] if isinstance(program, str) else program
    arguments: dict[str, Any] = {**inputs, **outputs, **(scalars or {})}
    gpu = next(iter(arguments.values())).get_device()
    if gpu < 0 or gpu == torch._C._cuda_getDevice():
        cache.launch(parameters, arguments)
        return
    with torch.cuda.device(gpu):
        cache.launch(parameters, arguments)


def dense_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def with_dense_rows(gradient: Tensor) -> Tensor:
    """Autograd hands on broadcast views, such as that of a sum, which TMA cannot load."""
    return (
        gradient if gradient.stride()[-1:] == (1,) and 0 not in gradient.stride() else gradient.contiguous()
    )


def demand_rank(operator: str, rank: int, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dim() != rank:
            raise tlc.Error(f"{operator}: '{name}' has {tensor.dim()} dimensions; expected {rank}")


def refuse_gradient(operator: str, name: str, tensor: Tensor | None) -> None:
    if tensor is not None and tensor.requires_grad:
        raise tlc.Error(f"{operator} has no gradient by '{name}'; detach it")


def define(name: str, *arguments: Any, **named: Any) -> Operator:
    return Operator(f"tlc::{name}", *arguments, **named)
