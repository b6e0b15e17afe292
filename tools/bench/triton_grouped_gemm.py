"""The products of a mixture of experts in Triton, as a peer: persistent, with TMA loads."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Configuration(NamedTuple):
    block_n: int
    warps: int
    stages: int
    band: int  # tiles of rows that cross the columns together


CONFIGURATIONS = [
    Configuration(256, 8, 3, 8),
    Configuration(256, 8, 4, 8),
    Configuration(256, 8, 4, 16),
    Configuration(128, 8, 5, 8),
    Configuration(128, 4, 5, 16),
]


@triton.jit
def kernel(
    x, w, counts, y,
    E: tl.constexpr, N: tl.constexpr, K: tl.constexpr, COLUMNS: tl.constexpr, BAND: tl.constexpr,
):  # fmt: skip
    experts = tl.arange(0, E)
    rows = tl.load(counts + experts)
    row_ends, tile_ends = tl.cumsum(rows), tl.cumsum(tl.cdiv(rows, 128))
    tiles = tl.max(tile_ends)
    for point in range(tl.program_id(0), tiles * (N // COLUMNS), tl.num_programs(0)):
        band, within = point // (BAND * (N // COLUMNS)) * BAND, point % (BAND * (N // COLUMNS))
        height = tl.minimum(tiles - band, BAND)
        tile, column = band + within % height, within // height * COLUMNS
        done = tile_ends <= tile
        expert = tl.sum(done.to(tl.int32))
        first = tl.max(tl.where(done, row_ends, 0)) + (tile - tl.max(tl.where(done, tile_ends, 0))) * 128
        acc = tl.zeros((128, COLUMNS), tl.float32)
        for depth in range(0, K, 64):
            acc = tl.dot(x.load([first, depth]), w.load([expert * N + column, depth]).T, acc)
        row = first + tl.arange(0, 128)[:, None]
        end = tl.sum(tl.where(experts == expert, row_ends, 0))
        tl.store(y + row * N + column + tl.arange(0, COLUMNS)[None, :], acc.to(tl.bfloat16), row < end)


def build(inputs: dict[str, torch.Tensor], c: Configuration) -> Callable[[], dict[str, torch.Tensor]]:
    """For a power of two of experts, and weights that the tiles divide."""
    x, w, counts = inputs.values()
    y = x.new_empty((len(x), w.shape[1]))
    factors = (
        TensorDescriptor.from_tensor(x, [128, 64]),
        TensorDescriptor.from_tensor(w.flatten(0, 1), [c.block_n, 64]),
    )
    blocks = torch.cuda.get_device_properties().multi_processor_count

    def run() -> dict[str, torch.Tensor]:
        kernel[(blocks,)](
            *factors, counts, y, *w.shape, c.block_n, c.band, num_warps=c.warps, num_stages=c.stages
        )
        return {"y": y}

    return run
