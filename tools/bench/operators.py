"""Each operator in PyTorch: a float32 reference, and the peers that tlc is timed against."""

from collections.abc import Callable
from math import log

import tlc
import torch
from rows import Row
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, torch.Tensor]
# Does the work once, and returns whichever of the operator's outputs it computes.
Peer = Callable[[], Tensors]

# The most scores that a reference holds at a time.
SCORE_ELEMENTS = 2**28
# The second is the fastest that takes float32.
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "PyTorch": SDPBackend.EFFICIENT_ATTENTION}


def factors(row: Row, inputs: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    a, b = (inputs[x].T if row.parameters[f"transpose_{x}"] == "true" else inputs[x] for x in "ab")
    return a, b


def is_causal(row: Row) -> bool:
    return row.parameters.get("causal") in ("top_left", "true")


def head_groups(q: torch.Tensor) -> list[tuple[int, slice]]:
    batch, length, heads, _ = q.shape
    step = max(1, SCORE_ELEMENTS // length**2)
    return [(b, slice(first, first + step)) for b in range(batch) for first in range(0, heads, step)]


def gemm(row: Row, inputs: Tensors) -> Tensors:
    a, b = factors(row, inputs)
    return {"c": a.float() @ b.float()}


def attention(row: Row, inputs: Tensors) -> Tensors:
    q, k, v = (inputs[name].float().transpose(1, 2) for name in "qkv")
    o, lse = v.new_empty(*q.shape[:3], v.shape[3]), q.new_empty(q.shape[:3])
    positions = torch.arange(q.shape[2], device=q.device)
    for group in head_groups(inputs["q"]):
        scores = (q[group] * q.shape[3] ** -0.5) @ k[group].mT
        if is_causal(row):
            scores.masked_fill_(positions[None, :] > positions[:, None], -torch.inf)
        lse[group] = scores.logsumexp(-1)
        o[group] = scores.softmax(-1) @ v[group]
    return {"o": o.transpose(1, 2), "lse": lse}


def weighted_values(inputs: Tensors, weigh: Callable[[torch.Tensor, slice], torch.Tensor]) -> Tensors:
    """`weigh` turns the scaled scores of some heads into weights."""
    q, k, v = (inputs[name].float().transpose(1, 2) for name in "qkv")
    o = torch.empty_like(v)
    for group in head_groups(inputs["q"]):
        o[group] = weigh((q[group] * q.shape[3] ** -0.5) @ k[group].mT, group[1]) @ v[group]
    return {"o": o.transpose(1, 2)}


def sigmoid_attention(row: Row, inputs: Tensors) -> Tensors:
    return weighted_values(inputs, lambda scores, _: torch.sigmoid(scores - log(scores.shape[-1])))


def sink_attention(row: Row, inputs: Tensors) -> Tensors:
    def weigh(scores: torch.Tensor, heads: slice) -> torch.Tensor:
        log_sum = torch.logaddexp(scores.logsumexp(-1, keepdim=True), inputs["sink"][heads, None, None])
        return (scores - log_sum).exp()

    return weighted_values(inputs, weigh)


def gemm_bias_gelu(row: Row, inputs: Tensors) -> Tensors:
    return {"c": torch.nn.functional.gelu(inputs["a"].float() @ inputs["b"].float() + inputs["bias"].float())}


def retention(row: Row, inputs: Tensors) -> Tensors:
    q, k, v = (inputs[name].float().transpose(1, 2) for name in "qkv")
    o = torch.empty_like(v)
    for group in head_groups(inputs["q"]):
        scores = (q[group] @ k[group].mT) * inputs["mask"][group[1]]
        o[group] = (scores @ v[group]) / scores.abs().sum(-1, keepdim=True).clamp(min=1)
    return {"o": o.transpose(1, 2)}


def merge_state(row: Row, inputs: Tensors) -> Tensors:
    s = torch.logaddexp2(inputs["s_a"], inputs["s_b"])
    a, b = (torch.exp2(inputs[f"s_{x}"] - s)[..., None] * inputs[f"v_{x}"].float() for x in "ab")
    return {"v": a + b, "s": s}


def cublas(row: Row, inputs: Tensors) -> Peer:
    a, b = factors(row, inputs)
    c = a.new_empty(a.shape[0], b.shape[1])
    return lambda: {"c": torch.mm(a, b, out=c)}


def sdpa(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")

    def run() -> Tensors:
        with sdpa_kernel(BACKENDS[row.peer]):
            o = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal(row))
        return {"o": o.transpose(1, 2)}

    return run


def eager_retention(row: Row, inputs: Tensors) -> Peer:
    def run() -> Tensors:
        scores = torch.einsum("bqhd,bkhd->bhqk", inputs["q"], inputs["k"]) * inputs["mask"]
        scale = scores.abs().sum(-1, keepdim=True).clamp(min=1)
        return {"o": torch.einsum("bhqk,bkhd->bqhd", scores / scale, inputs["v"])}

    return run


def equal_gemm(row: Row, inputs: Tensors) -> Peer:
    side = 2 * inputs["q"].shape[1]
    a, b = (inputs["q"].new_empty(side, int(row.flops) // (2 * side**2)).normal_() for _ in range(2))
    c = a.new_empty(side, side)

    def run() -> Tensors:
        torch.mm(a, b.T, out=c)
        return {}

    return run


def add(row: Row, inputs: Tensors) -> Peer:
    like = inputs["v_a"]
    a, b, c = (like.new_empty(row.bytes // (3 * like.element_size())).normal_() for _ in range(3))

    def run() -> Tensors:
        torch.add(a, b, out=c)
        return {}

    return run


def base_kernel(row: Row, inputs: Tensors, parameters: dict[str, str] | None = None) -> Peer:
    program = tlc.load(row.peer.removeprefix("tlc "), parameters or {}, inputs=inputs, tuned=False)
    tensors = {tensor.name: inputs[tensor.name] for tensor in program.tensors if tensor.use == "input"}
    shapes = program.shapes(**tensors)
    like = next(iter(tensors.values()))
    for tensor in program.tensors:
        if tensor.use == "output":
            dtype = torch.float32 if tensor.dtype == "f32" else like.dtype
            tensors[tensor.name] = like.new_empty(shapes[tensor.name], dtype=dtype)

    def run() -> Tensors:
        program(**tensors, stream=torch.cuda.current_stream())
        return {}

    return run


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = {
    "gemm": gemm,
    **dict.fromkeys(("attention", "flash_attention", "textbook_attention"), attention),
    "retention": retention,
    "retention_scheduled": retention,
    "merge_state": merge_state,
    "sigmoid_attention": sigmoid_attention,
    "sink_attention": sink_attention,
    "gemm_bias_gelu": gemm_bias_gelu,
}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "cuBLAS": cublas,
    "cuDNN": sdpa,
    "PyTorch": sdpa,
    "eager": eager_retention,
    "equal GEMM": equal_gemm,
    "torch.add": add,
    "tlc attention": lambda row, inputs: base_kernel(
        row, inputs, {"causal": "top_left" if is_causal(row) else "none"}
    ),
    "tlc gemm": base_kernel,
}
