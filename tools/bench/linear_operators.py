"""Linear attention in PyTorch: a float32 reference in short chunks, with its gradients by autograd."""

from collections.abc import Callable
from typing import Any

import torch
from operators import Peer, Tensors
from rows import Row
from sequence_operators import device_copy

CHUNK = 32


def prepare(row: Row, inputs: Tensors) -> None:
    gates = inputs["log_decay"]
    gates.copy_(torch.nn.functional.logsigmoid(gates) / 16)
    if "beta" in inputs:
        inputs["beta"].sigmoid_()
        inputs["k"].copy_(torch.nn.functional.normalize(inputs["k"].float(), dim=-1))


def linear_attention(row: Row, inputs: Tensors) -> Tensors:
    gates = inputs["log_decay"]
    gates = gates if gates.dim() == 4 else gates.expand(inputs["v"].shape[:3])[..., None]
    beta = inputs["beta"][..., None] if "beta" in inputs else gates
    by_heads = [x.float().transpose(1, 2) for x in (inputs["q"], inputs["k"], inputs["v"], gates, beta)]
    state = inputs.get("state", gates.new_zeros(inputs["k"].shape[3], inputs["v"].shape[3]))
    results = []
    for q, k, u, g, b in zip(*(x.split(CHUNK, 2) for x in by_heads), strict=True):
        sums = g.cumsum(2)
        faded = k[:, :, None] * (sums[:, :, :, None] - sums[:, :, None]).clamp(max=0).exp()
        if "beta" in inputs:
            system = b * (faded @ k[..., None])[..., 0]
            u = torch.linalg.solve_triangular(
                system, b * (u - (k * sums.exp()) @ state), upper=False, unitriangular=True
            )
        results.append((q * sums.exp()) @ state + (faded @ q[..., None])[..., 0].tril() @ u)
        state = sums[:, :, -1, :, None].exp() * state + faded[:, :, -1].mT @ u
    return {"o": torch.cat(results, 2).transpose(1, 2) * inputs["q"].shape[3] ** -0.5, "new_state": state}


def linear_attention_backward(row: Row, inputs: Tensors) -> Tensors:
    leaves = {name: x.float().detach().requires_grad_() for name, x in inputs.items() if name != "d_o"}
    gradients = torch.autograd.grad(
        linear_attention(row, leaves)["o"], list(leaves.values()), inputs["d_o"].float()
    )
    return {f"d_{name}": x for name, x in zip(leaves, gradients, strict=True)}


def as_peer(kernel: Callable[..., Any], inputs: Tensors, gates: str = "g", **options: int) -> Peer:
    """Of a function with fla-core's arguments. If the inputs have d_o, it runs the backward pass alone."""
    tensors = {name: x.detach() for name, x in inputs.items() if name != "d_o"}

    def forward() -> Tensors:
        named = {gates if name == "log_decay" else name: x for name, x in tensors.items()}
        o, state = kernel(**named, output_final_state=True, **options)
        return {"o": o, "new_state": state}

    if "d_o" not in inputs:
        return forward
    # It has no gradient for a head's one gate.
    leaves = {f"d_{name}": x.requires_grad_() for name, x in tensors.items() if x.dim() > 1}
    o = forward()["o"]

    def backward() -> Tensors:
        gradients = torch.autograd.grad(o, list(leaves.values()), inputs["d_o"], retain_graph=True)
        return dict(zip(leaves, gradients, strict=True))

    return backward


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = {
    "linear_attention": linear_attention,
    "linear_attention_recurrent": linear_attention,
    "linear_attention_backward": linear_attention_backward,
}
PREPARATIONS = dict.fromkeys(REFERENCES, prepare)
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {"device copy": device_copy}
