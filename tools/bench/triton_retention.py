"""Retention in Triton, as a peer. Its tiles are powers of two, so v's columns come in three pieces."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Configuration(NamedTuple):
    block_m: int
    block_n: int
    parts: int  # blocks that share a row of o; each computes the scores again
    warps: int
    stages: int
    tma: bool


CONFIGURATIONS = [
    Configuration(128, 64, 2, 8, 2, True),
    Configuration(128, 64, 2, 8, 2, False),
    Configuration(128, 32, 2, 8, 3, True),
    Configuration(128, 32, 2, 8, 4, False),
    Configuration(64, 64, 2, 4, 2, True),
    Configuration(64, 64, 1, 8, 2, True),
    Configuration(64, 32, 1, 8, 3, True),
    Configuration(128, 32, 1, 8, 3, True),
]


@triton.jit
def tile(matrix, row, column, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        values = matrix.load([row, column])
    else:
        offsets = tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, COLUMNS)[None, :]
        values = tl.load(matrix + (row * stride + column) + offsets)
    return values


@triton.jit
def store(o, values, row, column, stride):
    offsets = tl.arange(0, values.shape[0])[:, None] * stride + tl.arange(0, values.shape[1])[None, :]
    tl.store(o + (row * stride + column) + offsets, values.to(o.dtype.element_ty))


@triton.jit
def kernel(
    q, k, v4, v2, v1, mask, o,
    S: tl.constexpr, H: tl.constexpr, D: tl.constexpr, DV: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, W: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    """A block has M rows and 4 W + 2 W + W columns of one head's o."""
    row, head = tl.program_id(1) * M, tl.program_id(2)
    column = head * DV + tl.program_id(0) * 7 * W
    queries = tile(q, row, head * D, H * D, M, D, TMA)
    acc4 = tl.zeros((M, 4 * W), tl.float32)
    acc2 = tl.zeros((M, 2 * W), tl.float32)
    acc1 = tl.zeros((M, W), tl.float32)
    total = tl.zeros((M,), tl.float32)
    for key in range(0, S, N):
        scores = tl.dot(queries, tile(k, key, head * D, H * D, N, D, TMA).T)
        scores *= tile(mask, head * S + row, key, S, M, N, TMA)
        total += tl.sum(tl.abs(scores), 1)
        weights = scores.to(queries.dtype)
        acc4 = tl.dot(weights, tile(v4, key, column, H * DV, N, 4 * W, TMA), acc4)
        acc2 = tl.dot(weights, tile(v2, key, column + 4 * W, H * DV, N, 2 * W, TMA), acc2)
        acc1 = tl.dot(weights, tile(v1, key, column + 6 * W, H * DV, N, W, TMA), acc1)
    scale = (1 / tl.maximum(total, 1.0))[:, None]
    store(o, acc4 * scale, row, column, H * DV)
    store(o, acc2 * scale, row, column + 4 * W, H * DV)
    store(o, acc1 * scale, row, column + 6 * W, H * DV)


def build(inputs: dict[str, torch.Tensor], c: Configuration) -> Callable[[], dict[str, torch.Tensor]]:
    """For one batch of a length that the tiles divide."""
    _, length, heads, key_dim = inputs["q"].shape
    o = torch.empty_like(inputs["v"])
    width = o.shape[3] // (7 * c.parts)

    def matrix(name: str, rows: int, columns: int) -> Any:
        flat = inputs[name].view(-1, length) if name == "mask" else inputs[name].view(length, -1)
        return TensorDescriptor.from_tensor(flat, [rows, columns]) if c.tma else flat

    tensors = [matrix("q", c.block_m, key_dim), matrix("k", c.block_n, key_dim)]
    tensors += [matrix("v", c.block_n, pieces * width) for pieces in (4, 2, 1)]
    tensors += [matrix("mask", c.block_m, c.block_n), o]
    constants = (length, heads, key_dim, o.shape[3], c.block_m, c.block_n, width, c.tma)

    def run() -> dict[str, torch.Tensor]:
        kernel[c.parts, length // c.block_m, heads](
            *tensors, *constants, num_warps=c.warps, num_stages=c.stages
        )
        return {"o": o}

    return run
