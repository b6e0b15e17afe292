"""The kernels of tools/bench/drafts in PyTorch: float32 references, inputs, and peers."""

from collections.abc import Callable
from functools import partial

import operators
import torch
from operators import Peer, Tensors
from rows import Row
from sequence_operators import device_copy
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

DOCUMENT = 2048

# ---- References. They get their floats as float32.


def attention(row: Row, t: Tensors) -> Tensors:
    position = torch.arange(t["q"].shape[1], device=t["q"].device)
    seen = position[:, None] >= position
    if "doc" in t:
        seen &= t["doc"][0, :, None] == t["doc"][0]
    else:
        seen.fill_(True)
    scaled = {
        name: t[name] * t[f"scale_{name}"][:, None, :, None] if "scale_q" in t else t[name] for name in "qkv"
    }
    return operators.weighted_values(
        scaled, lambda scores, _: scores.masked_fill(~seen, -torch.inf).softmax(-1)
    )


def linear_cross_entropy(row: Row, t: Tensors) -> Tensors:
    return {"loss": functional.cross_entropy(t["x"] @ t["w"].T, t["target"].long(), reduction="none")}


def nearest_centroid(row: Row, t: Tensors) -> Tensors:
    score, label = torch.addmm(t["squares"], t["x"], t["centroids"].T, alpha=-2).min(1)
    return {"score": score, "label": label.float()}


def pulls(own: torch.Tensor, bodies: torch.Tensor) -> torch.Tensor:
    d = [bodies[:, axis] - own[:, axis, None] for axis in range(3)]
    weight = bodies[:, 3] * torch.rsqrt(d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.01) ** 3
    return torch.stack([(weight * part).sum(1) for part in d], 1)


def gravity(row: Row, t: Tensors) -> Tensors:
    return {"acceleration": torch.cat([pulls(own, t["bodies"]) for own in t["bodies"].split(4096)])}


def norm_rope_cache(row: Row, t: Tensors) -> Tensors:
    turn = torch.complex(*t["cos_sin"][t["position"], None].chunk(2, -1))

    def rotated(name: str) -> torch.Tensor:
        z = (
            torch.complex(*functional.rms_norm(t[name], (128,), t[f"{name}_weight"], 1e-6).chunk(2, -1))
            * turn
        )
        return torch.cat((z.real, z.imag), -1)

    for name, new in (("k_cache", rotated("k")), ("v_cache", t["v"])):
        t[name].flatten(0, 1)[t["slot"]] = new
    return {"q_out": rotated("q"), "k_cache": t["k_cache"], "v_cache": t["v_cache"]}


def causal_conv1d(row: Row, t: Tensors) -> Tensors:
    padded = functional.pad(t["x"], (0, 0, 3, 0))
    return {"y": functional.silu((padded.unfold(1, 4, 1) * t["w"]).sum(-1) + t["bias"])}


def top_p(row: Row, t: Tensors) -> Tensors:
    values, order = t["probs"].sort(descending=True)
    return {"sorted": values.where(values.cumsum(1) - values < 0.9, 0), "order": order}


def gated_delta(row: Row, t: Tensors) -> Tensors:
    state = t["q"].new_zeros(*t["q"][:, 0].shape, t["v"].shape[-1])
    o = []
    for q, k, v, g, beta in zip(*(t[name].unbind(1) for name in ("q", "k", "v", "g", "beta")), strict=True):
        state *= g.exp()[..., None, None]
        state += k[..., None] * (beta[..., None, None] * (v[..., None, :] - k[..., None, :] @ state))
        o.append((q[..., None, :] @ state).squeeze(-2))
    return {"o": torch.stack(o, 1) * t["q"].shape[-1] ** -0.5}


def heat_step(row: Row, t: Tensors) -> Tensors:
    u = functional.pad(t["u"], (1, 1, 1, 1))
    return {"next": 0.6 * t["u"] + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])}


def fourier(row: Row, t: Tensors) -> Tensors:
    return {"y": torch.view_as_real(torch.fft.fft(torch.view_as_complex(t["x"])))}


def discounted_returns(row: Row, t: Tensors) -> Tensors:
    returns = t["rewards"].T.clone()
    for step in reversed(range(len(returns) - 1)):
        returns[step] += t["discounts"][:, step] * returns[step + 1]
    return {"returns": returns.T}


FORMULAS: dict[str, Callable[[Row, Tensors], Tensors]] = {
    **dict.fromkeys(("document_attention", "fp8_attention"), attention),
    **{
        formula.__name__: formula
        for formula in (linear_cross_entropy, nearest_centroid, gravity, norm_rope_cache, causal_conv1d)
    },
    **{formula.__name__: formula for formula in (top_p, gated_delta, heat_step, fourier, discounted_returns)},
    "top_p_sorted": top_p,
    "transpose": lambda row, t: {"y": t["x"].T},
    "tiny_bmm": lambda row, t: {"c": t["a"] @ t["b"]},
}


def reference(row: Row, inputs: Tensors) -> Tensors:
    return FORMULAS[row.program](
        row, {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
    )


# ---- Inputs that are not standard normal


def prepare(row: Row, t: Tensors) -> None:
    def count(like: torch.Tensor) -> torch.Tensor:
        return torch.arange(like.shape[-1], device=like.device)

    match row.program:
        case "document_attention":
            t["doc"].copy_((count(t["doc"]) + 100) // DOCUMENT)
        case "fp8_attention":
            for name in "qkv":
                t[f"scale_{name}"].uniform_(0.5, 1)
        case "linear_cross_entropy":
            t["w"] /= 32
            t["target"].random_(len(t["w"]))
        case "nearest_centroid":
            # Whole numbers leave no rounding to decide a label.
            for name in ("x", "centroids"):
                t[name].mul_(4).round_()
            t["squares"].copy_(t["centroids"].float().square().sum(1))
        case "norm_rope_cache":
            t["position"].copy_(count(t["position"]) % 4096)
            pages = torch.randperm(len(t["k_cache"]), device=t["slot"].device)
            t["slot"].copy_(pages[count(t["slot"]) // 16] * 16 + count(t["slot"]) % 16)
        case "top_p" | "top_p_sorted":
            # Distinct whole multiples of a power of two have one order, and exact sums.
            ranks = torch.rand_like(t["probs"]).argsort(1)
            t["probs"].copy_(ranks * 2.0 ** -min(24, 2 * ranks.shape[1].bit_length() - 3))
        case "gated_delta":
            for name in "qk":
                t[name].copy_(functional.normalize(t[name].float(), dim=-1))
            t["g"].uniform_(-0.1, 0)
            t["beta"].uniform_()
        case "fourier":
            angles = count(t["roots"].T).double() * (-torch.pi / len(t["roots"]))
            t["roots"].copy_(torch.stack((angles.cos(), angles.sin()), 1))
        case "discounted_returns":
            t["discounts"].uniform_(0.9, 1)


# ---- Peers


def cudnn(row: Row, inputs: Tensors) -> Peer:
    """In bf16, whatever the row's type."""
    q, k, v = (inputs[name].bfloat16().transpose(1, 2) for name in "qkv")

    def run() -> Tensors:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            functional.scaled_dot_product_attention(q, k, v)
        return {}

    return run


def flex(row: Row, inputs: Tensors) -> Peer:
    q, k, v = (inputs[name].transpose(1, 2) for name in "qkv")
    doc = inputs["doc"]
    batch, length = doc.shape
    mask = create_block_mask(
        lambda b, h, i, j: (i >= j) & (doc[b, i] == doc[b, j]), batch, None, length, length
    )
    attend = torch.compile(flex_attention, dynamic=False)
    return lambda: {"o": attend(q, k, v, block_mask=mask).transpose(1, 2)}


def product_alone(row: Row, inputs: Tensors) -> Peer:
    a, b, _ = inputs.values()
    c = a.new_empty(len(a), len(b))

    def run() -> Tensors:
        torch.mm(a, b.T, out=c)
        return {}

    return run


def compiled_gravity(row: Row, inputs: Tensors) -> Peer:
    run = torch.compile(pulls, dynamic=False)
    return lambda: {"acceleration": run(inputs["bodies"], inputs["bodies"])}


REFERENCES = dict.fromkeys(FORMULAS, reference)
PREPARATIONS = dict.fromkeys(FORMULAS, prepare)
# The weights are rounded to e4m3.
TOLERANCES = {"fp8_attention": 2**-2}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "device copy": device_copy,
    "cuDNN": cudnn,
    "FlexAttention": flex,
    "its GEMM": product_alone,
    "torch.compile": compiled_gravity,
    "eager": lambda row, inputs: partial(FORMULAS[row.program], row, inputs),
}
