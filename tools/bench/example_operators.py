"""The kernels of docs/examples in PyTorch: float32 references, and the peers that they are timed against."""

from collections.abc import Callable
from functools import partial

import operators
import torch
from example_rows import GROUPS, SPARSE_BLOCKS
from operators import Peer, Tensors
from rows import Row
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

CHUNK = 64


def widened(inputs: Tensors) -> Tensors:
    return {name: tensor.float() for name, tensor in inputs.items()}


# ---- Operators that are their own reference in float32, and their own peer in the inputs' type


def softmax(inputs: Tensors) -> Tensors:
    return {"y": inputs["x"].softmax(-1)}


def rms_norm(inputs: Tensors) -> Tensors:
    h = inputs["x"] + inputs["residual"]
    return {"h": h, "y": functional.rms_norm(h, h.shape[1:], inputs["weight"], 1e-6)}


def mamba2_scan(inputs: Tensors) -> Tensors:
    """In chunks: n counts them, i and j are tokens of one, and s is the dimension of the state."""
    x, dt, b, c = (inputs[name].unflatten(1, (-1, CHUNK)) for name in ("x", "dt", "b", "c"))

    def decays(logs: torch.Tensor) -> torch.Tensor:
        return (logs[..., :, None] - logs[..., None, :]).clamp(max=0).exp().tril()

    logs = (dt * inputs["a"]).cumsum(2).transpose(2, 3)
    scaled = (x * dt[..., None]).to(x.dtype)
    weights = (torch.einsum("bnis,bnjs->bnij", c, b)[:, :, None] * decays(logs)).to(x.dtype)
    decayed = (scaled * (logs[..., -1:] - logs).exp().transpose(2, 3)[..., None]).to(x.dtype)
    added = torch.einsum("bnjs,bnjhp->bhnsp", b, decayed)
    ends = logs[..., -1].double().cumsum(1).transpose(1, 2)
    states = torch.einsum("bhmn,bhnsp->bhmsp", decays(ends).to(x.dtype), added)
    earlier = torch.einsum("bnis,bhnsp->bnihp", c, functional.pad(states[:, :, :-1], (0, 0, 0, 0, 1, 0)))
    y = torch.einsum("bnhij,bnjhp->bnihp", weights, scaled) + earlier * logs.exp().transpose(2, 3)[..., None]
    return {"y": y.flatten(1, 2).to(x.dtype)}


def conv2d(inputs: Tensors) -> Tensors:
    x, w = (inputs[name].permute(0, 3, 1, 2) for name in "xw")
    return {"y": functional.conv2d(x, w, padding=1).permute(0, 2, 3, 1)}


FORMULAS = {formula.__name__: formula for formula in (softmax, rms_norm, mamba2_scan, conv2d)}


def in_float32(row: Row, inputs: Tensors) -> Tensors:
    return FORMULAS[row.program](widened(inputs))


def formula_of(row: Row) -> Callable[[Tensors], Tensors]:
    if row.program != "top_k":
        return FORMULAS[row.program]
    k = int(row.parameters["k"])
    return lambda inputs: {"values": inputs["x"].topk(k).values}


def eager(row: Row, inputs: Tensors) -> Peer:
    torch.backends.cudnn.benchmark = True
    return partial(formula_of(row), inputs)


def compiled(row: Row, inputs: Tensors) -> Peer:
    # After eight shapes of one function, it would run the others eagerly.
    torch.compiler.reset()
    return partial(torch.compile(formula_of(row), dynamic=False), inputs)


# ---- The other references


def stable_top_k(row: Row, inputs: Tensors) -> Tensors:
    values, indices = inputs["x"].float().sort(descending=True, stable=True)
    k = int(row.parameters["k"])
    return {"values": values[:, :k], "indices": indices[:, :k].float()}


def fp8_gemm(row: Row, inputs: Tensors) -> Tensors:
    a, b, scale_a, scale_b = widened(inputs).values()
    if scale_a.dim() == 2:
        scale_a = scale_a.repeat_interleave(128, 1)
        scale_b = scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return {"c": (a * scale_a) @ (b * scale_b).T}


def dequantized(inputs: Tensors) -> torch.Tensor:
    w = inputs["w"]
    return torch.stack(((w << 4) >> 4, w >> 4), -1).flatten(1) * inputs["scales"].repeat_interleave(128, 1)


def int4_gemm(row: Row, inputs: Tensors) -> Tensors:
    return {"y": inputs["x"].float() @ dequantized(inputs).float().T}


def grouped_gemm(row: Row, inputs: Tensors) -> Tensors:
    groups = zip(inputs["x"].float().split(GROUPS), inputs["w"].float(), strict=True)
    return {"y": torch.cat([x @ w.T for x, w in groups])}


def mla_decode(row: Row, inputs: Tensors) -> Tensors:
    q, cache = widened(inputs).values()
    return {"o": (q @ cache.mT * 576**-0.5).softmax(-1) @ cache[..., :512]}


def block_sparse_attention(row: Row, inputs: Tensors) -> Tensors:
    blocks = inputs["blocks"].long()
    seen = blocks.new_zeros((*blocks.shape[:2], blocks.shape[1]), dtype=torch.bool).scatter_(2, blocks, True)
    hidden = ~seen.repeat_interleave(128, 1).repeat_interleave(128, 2)
    return operators.weighted_values(
        inputs, lambda scores, heads: scores.masked_fill(hidden[heads], -torch.inf).softmax(-1)
    )


# ---- The other peers


def scaled_mm(row: Row, inputs: Tensors) -> Peer:
    """It sums as the row's kernel does: on the tensor cores, or with scales for blocks in f32."""
    a, b, scale_a, scale_b = inputs.values()
    blocks = scale_a.dim() == 2
    scales = (scale_a.T.contiguous().T, scale_b.T) if blocks else (scale_a[0], scale_b[0])
    return lambda: {
        "c": torch._scaled_mm(a, b.T, *scales, out_dtype=torch.bfloat16, use_fast_accum=not blocks)
    }


def f16_cublas(row: Row, inputs: Tensors) -> Peer:
    w = dequantized(inputs)
    return lambda: {"y": inputs["x"] @ w.T}


def grouped_mm(row: Row, inputs: Tensors) -> Peer:
    ends = inputs["counts"].cumsum(0).int()
    return lambda: {"y": torch._grouped_mm(inputs["x"], inputs["w"].mT, ends)}


def equal_gemm(row: Row, inputs: Tensors) -> Peer:
    a, b = (inputs["q"].new_empty(4096, int(row.flops) // (2 * 4096**2)).normal_() for _ in range(2))
    c = a.new_empty(4096, 4096)

    def run() -> Tensors:
        torch.mm(a, b.T, out=c)
        return {}

    return run


def flex(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")
    counts = inputs["counts"][None]
    blocks = functional.pad(inputs["blocks"], (0, counts.shape[2] - SPARSE_BLOCKS))[None]
    mask = BlockMask.from_kv_blocks(torch.zeros_like(counts), blocks, counts, blocks)
    attend = torch.compile(flex_attention, dynamic=False)
    return lambda: {"o": attend(q, k, v, block_mask=mask).transpose(1, 2)}


def flash_attention(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")

    def run() -> Tensors:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            o = functional.scaled_dot_product_attention(q, k, v, is_causal=row.parameters["causal"] != "none")
        return {"o": o.transpose(1, 2)}

    return run


# ---- Inputs that are not standard normal


def prepare_weights(row: Row, inputs: Tensors) -> None:
    inputs["w"].random_(-128, 128)


def prepare_groups(row: Row, inputs: Tensors) -> None:
    inputs["counts"].copy_(torch.tensor(GROUPS))


def prepare_blocks(row: Row, inputs: Tensors) -> None:
    counts = inputs["counts"].fill_(SPARSE_BLOCKS)
    chances = torch.rand((*counts.shape, counts.shape[1]))
    inputs["blocks"].copy_(chances.topk(SPARSE_BLOCKS).indices.sort().values)


def prepare_rates(row: Row, inputs: Tensors) -> None:
    inputs["dt"].uniform_(0.001, 0.1)
    inputs["a"].uniform_(-4, -0.1)


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = dict.fromkeys(FORMULAS, in_float32) | {
    "top_k": stable_top_k,
    "fp8_gemm": fp8_gemm,
    "fp8_block_gemm": fp8_gemm,
    "int4_gemm": int4_gemm,
    "grouped_gemm": grouped_gemm,
    "mla_decode": mla_decode,
    "block_sparse_attention": block_sparse_attention,
    "attention": operators.attention,
}
PREPARATIONS = {
    "int4_gemm": prepare_weights,
    "grouped_gemm": prepare_groups,
    "block_sparse_attention": prepare_blocks,
    "mamba2_scan": prepare_rates,
}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "eager": eager,
    "cuDNN": eager,
    "torch.compile": compiled,
    "_scaled_mm": scaled_mm,
    "f16 cuBLAS": f16_cublas,
    "_grouped_mm": grouped_mm,
    "equal GEMM": equal_gemm,
    "FlexAttention": flex,
    "FlashAttention-2": flash_attention,
}
