"""Retention in TileLang, as a peer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilelang
import tilelang.language as T
import torch


class Configuration(NamedTuple):
    block_m: int
    block_n: int
    parts: int  # blocks that share a row of o; each computes the scores again
    stages: int
    shared_mask: bool = True  # or else it goes straight to registers, which leaves room for a stage


CONFIGURATIONS = [
    Configuration(64, 64, 1, 1),
    Configuration(64, 64, 1, 2, False),
    Configuration(64, 32, 1, 2),
    Configuration(64, 32, 1, 3),
    Configuration(128, 64, 2, 2),
    Configuration(128, 32, 2, 3),
]


def program(S: int, H: int, D: int, DV: int, c: Configuration) -> Any:
    M, N, W = c.block_m, c.block_n, DV // c.parts
    # Two warpgroups have 64 rows each, or share 64 and so pass the weights through shared memory.
    by_rows = M == 128
    policy = T.GemmWarpPolicy.FullRow if by_rows else T.GemmWarpPolicy.FullCol
    alloc_weights = T.alloc_fragment if by_rows else T.alloc_shared
    alloc_mask = T.alloc_shared if c.shared_mask else T.alloc_fragment

    @T.prim_func
    def retention(
        q: T.Tensor((S, H, D), "float16"),
        k: T.Tensor((S, H, D), "float16"),
        v: T.Tensor((S, H, DV), "float16"),
        mask: T.Tensor((H, S, S), "float16"),
        o: T.Tensor((S, H, DV), "float16"),
    ):
        with T.Kernel(c.parts, S // M, H, threads=256) as (part, m, h):
            queries = T.alloc_shared((M, D), "float16")
            keys = T.alloc_shared((N, D), "float16")
            values = T.alloc_shared((N, W), "float16")
            factors = alloc_mask((M, N), "float16")
            weights = alloc_weights((M, N), "float16")
            scores = T.alloc_fragment((M, N), "float32")
            sums = T.alloc_fragment((M, N), "float32")
            total = T.alloc_fragment((M,), "float32")
            scale = T.alloc_shared((M,), "float32")
            acc = T.alloc_fragment((M, W), "float32")

            T.copy(q[m * M : (m + 1) * M, h, :], queries)
            T.clear(acc)
            T.clear(sums)
            for n in T.Pipelined(S // N, num_stages=c.stages):
                T.copy(k[n * N : (n + 1) * N, h, :], keys)
                T.gemm(queries, keys, scores, transpose_B=True, policy=policy, clear_accum=True)
                T.copy(mask[h, m * M : (m + 1) * M, n * N : (n + 1) * N], factors)
                for i, j in T.Parallel(M, N):
                    scores[i, j] *= factors[i, j]
                    sums[i, j] += T.abs(scores[i, j])
                T.copy(scores, weights)
                T.copy(v[n * N : (n + 1) * N, h, part * W : (part + 1) * W], values)
                T.gemm(weights, values, acc, policy=policy)
            T.reduce_sum(sums, total, dim=1)
            for i in T.Parallel(M):
                scale[i] = 1 / T.max(total[i], 1)
            for i, j in T.Parallel(M, W):
                acc[i, j] *= scale[i]
            T.copy(acc, o[m * M : (m + 1) * M, h, part * W : (part + 1) * W])

    return retention


def build(inputs: dict[str, torch.Tensor], c: Configuration) -> Callable[[], dict[str, torch.Tensor]]:
    """For one batch of f16, of a length that the tiles divide."""
    q, k, v = (inputs[name][0] for name in "qkv")
    o = torch.empty_like(v)
    length, heads, key_dim = q.shape
    kernel = tilelang.compile(program(length, heads, key_dim, v.shape[2], c))

    def run() -> dict[str, torch.Tensor]:
        kernel(q, k, v, inputs["mask"], o)
        return {"o": o[None]}

    return run
