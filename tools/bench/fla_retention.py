"""Retention with decay from flash-linear-attention (fla-core), by each of its chunkwise kernels."""

from typing import NamedTuple

from fla.ops.simple_gla import chunk_simple_gla, fused_chunk_simple_gla
from operators import Peer, Tensors
from sequence_operators import log_decays


class Configuration(NamedTuple):
    kernel: str
    chunk: int | None


CONFIGURATIONS = [Configuration("chunk", 64), Configuration("chunk", 128), Configuration("fused_chunk", None)]


def build(inputs: Tensors, configuration: Configuration) -> Peer:
    # Its functions for retention call these, after computing the decays anew each time.
    kernel = chunk_simple_gla if configuration.kernel == "chunk" else fused_chunk_simple_gla
    options = {"chunk_size": configuration.chunk} if configuration.chunk else {}
    q, k, v = (inputs[name] for name in "qkv")
    log_decay = log_decays(q)

    def run() -> Tensors:
        o, state = kernel(q, k, v, g_gamma=log_decay, output_final_state=True, **options)
        return {"o": o, "new_state": state}

    return run
