"""Tile programs for NVIDIA GPUs, on any DLPack tensors. `tlc.torch` has the shipped ones as operators."""

from tlc._core import (
    Error,
    Executable,
    KernelInfo,
    Program,
    ProgramCache,
    TensorInfo,
    gpu_problem,
    load,
    load_bundle,
    programs,
)

__all__ = [
    "Error",
    "Executable",
    "KernelInfo",
    "Program",
    "ProgramCache",
    "TensorInfo",
    "gpu_problem",
    "load",
    "load_bundle",
    "programs",
]
