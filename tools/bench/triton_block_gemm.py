"""The product of 8-bit floats with a scale for each block in Triton, as a peer: persistent, with TMA."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Configuration(NamedTuple):
    block_m: int
    warps: int
    stages: int
    blocks_per_sm: int


CONFIGURATIONS = [
    Configuration(128, 8, 4, 1),
    Configuration(128, 8, 5, 1),
    Configuration(128, 8, 2, 2),
    Configuration(64, 4, 3, 2),
    Configuration(64, 4, 4, 2),
    Configuration(64, 4, 2, 3),
]


@triton.jit
def kernel(a, b, scale_a, scale_b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, ROWS: tl.constexpr):
    """Tiles are taken in bands of 2048 rows. Both tensors of scales have K as their first dimension."""
    BAND: tl.constexpr = 2048 // ROWS
    for tile in range(tl.program_id(0), (M // ROWS) * (N // 128), tl.num_programs(0)):
        row = (tile // (BAND * (N // 128)) * BAND + tile % BAND) * ROWS
        n = tile // BAND % (N // 128)
        acc = tl.zeros((ROWS, 128), tl.float32)
        for step in range(K // 128):
            scales = tl.load(scale_a + step * M + row + tl.arange(0, ROWS))
            scales *= tl.load(scale_b + step * (N // 128) + n)
            acc += tl.dot(a.load([row, step * 128]), b.load([n * 128, step * 128]).T) * scales[:, None]
        c.store([row, n * 128], acc.to(tl.bfloat16))


def build(inputs: dict[str, torch.Tensor], c: Configuration) -> Callable[[], dict[str, torch.Tensor]]:
    """For sizes that the bands and tiles divide."""
    a, b, scale_a, scale_b = inputs.values()
    result = a.new_empty((len(a), len(b)), dtype=torch.bfloat16)
    arguments = (
        TensorDescriptor.from_tensor(a, [c.block_m, 128]),
        TensorDescriptor.from_tensor(b, [128, 128]),
        scale_a.T.contiguous(),
        scale_b.T.contiguous(),
        TensorDescriptor.from_tensor(result, [c.block_m, 128]),
    )
    blocks = c.blocks_per_sm * torch.cuda.get_device_properties().multi_processor_count

    def run() -> dict[str, torch.Tensor]:
        kernel[(blocks,)](*arguments, len(a), *b.shape, c.block_m, num_warps=c.warps, num_stages=c.stages)
        return {"c": result}

    return run
