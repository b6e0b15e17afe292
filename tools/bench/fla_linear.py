"""Linear attention from flash-linear-attention (fla-core), by each chunkwise kernel that fits the inputs."""

from typing import NamedTuple

from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gla import chunk_gla
from fla.ops.kda import chunk_kda
from fla.ops.simple_gla import chunk_simple_gla, fused_chunk_simple_gla
from linear_operators import as_peer
from operators import Peer, Tensors
from sequence_operators import log_decays


class Configuration(NamedTuple):
    kernel: str
    chunk: int | None


CONFIGURATIONS = [Configuration("chunk", 64), Configuration("chunk", 128), Configuration("fused_chunk", None)]


def build(inputs: Tensors, configuration: Configuration) -> Peer:
    # Its functions for retention call those of simple GLA, after computing the decays anew each time.
    inputs = {"log_decay": log_decays(inputs["q"])} | inputs
    rank = inputs["log_decay"].dim()
    if rank == 4 or "beta" in inputs:
        if configuration != CONFIGURATIONS[0]:
            raise ValueError("this form has only one kernel")
        kernel = chunk_gla if "beta" not in inputs else chunk_kda if rank == 4 else chunk_gated_delta_rule
        return as_peer(kernel, inputs)
    kernel = chunk_simple_gla if configuration.kernel == "chunk" else fused_chunk_simple_gla
    options = {"chunk_size": configuration.chunk} if configuration.chunk else {}
    return as_peer(kernel, inputs, "g_gamma" if rank == 1 else "g", **options)
