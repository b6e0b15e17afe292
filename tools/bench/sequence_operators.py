"""The merges, the norms, retention with decay and RWKV-5 in PyTorch: references, and peers."""

from collections.abc import Callable

import torch
from operators import Peer, Tensors, head_groups, merge_state
from rows import Row
from torch.nn import functional


def merge_state_in_place(row: Row, inputs: Tensors) -> Tensors:
    names = {"v_a": "v", "s_a": "s", "v_b": "v_other", "s_b": "s_other"}
    return merge_state(row, {name: inputs[own] for name, own in names.items()})


def merge_states(row: Row, inputs: Tensors) -> Tensors:
    weights = torch.exp2(inputs["s_parts"])
    total = weights.sum(1)
    return {"v": (weights[..., None] * inputs["v_parts"]).sum(1) / total[..., None], "s": total.log2()}


def layer_norm(row: Row, inputs: Tensors) -> Tensors:
    x, gamma, beta = (inputs[name].float() for name in ("x", "gamma", "beta"))
    return {"y": functional.layer_norm(x, gamma.shape, gamma, beta)}


def rms_norm(row: Row, inputs: Tensors) -> Tensors:
    x, gamma = (inputs[name].float() for name in ("x", "gamma"))
    return {"y": functional.rms_norm(x, gamma.shape, gamma, 1e-5)}


def norm_backward(row: Row, inputs: Tensors) -> Tensors:
    leaves = {name: inputs[name].float().requires_grad_() for name in ("x", "gamma")}
    if row.program == "layer_norm_backward":
        leaves["beta"] = torch.zeros_like(leaves["gamma"], requires_grad=True)
    y = (layer_norm if "beta" in leaves else rms_norm)(row, leaves)["y"]
    gradients = torch.autograd.grad(y, list(leaves.values()), inputs["d_y"].float())
    return {f"d_{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}


def group_norm(row: Row, inputs: Tensors) -> Tensors:
    x, gamma, beta = (inputs[name].float() for name in ("x", "gamma", "beta"))
    return {"y": functional.group_norm(x, int(row.parameters["groups"]), gamma, beta)}


def log_decays(q: torch.Tensor) -> torch.Tensor:
    return torch.log1p(-torch.exp2(-5.0 - torch.arange(q.shape[2], device=q.device)))


def retention_with_decay(row: Row, inputs: Tensors) -> Tensors:
    q, k, v = (inputs[name].float().transpose(1, 2) for name in "qkv")
    length = q.shape[2]
    log_decay = log_decays(inputs["q"])[:, None, None]
    positions = torch.arange(length, device=q.device)[:, None]
    ages = (positions - positions.T).clamp(min=0)
    o = torch.empty_like(v)
    for group in head_groups(inputs["q"]):
        o[group] = ((q[group] @ k[group].mT) * (log_decay[group[1]] * ages).exp()).tril() @ v[group]
    state = k.mT @ (v * (log_decay * (length - 1 - positions)).exp())
    if "state" in inputs:
        o += (q @ inputs["state"]) * (log_decay * (positions + 1)).exp()
        state += inputs["state"] * (log_decay * length).exp()
    return {"o": o.transpose(1, 2) * q.shape[3] ** -0.5, "new_state": state}


def prepare_rwkv(row: Row, inputs: Tensors) -> None:
    for name, tensor in inputs.items():
        if name.startswith("w"):
            tensor.mul_(tensor.shape[0] ** -0.5)
        elif name.startswith("mix_"):
            tensor.sigmoid_()
    inputs["decay"].copy_((-(inputs["decay"] - 2).exp()).exp())


def time_mixing(inputs: Tensors, product: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Tensors:
    x, state = inputs["x"], inputs["state"]
    heads, size, _ = state.shape
    xx = functional.layer_norm(x, x.shape[-1:], inputs["ln_w"], inputs["ln_b"])
    before = inputs["sx"] if x.dim() == 1 else torch.cat([inputs["sx"][None], xx[:-1]])

    def project(letter: str) -> torch.Tensor:
        mix = inputs[f"mix_{letter}"]
        return product(xx * mix + before * (1 - mix), inputs[f"w{letter}"]).float()

    k = project("k").view(-1, heads, size, 1)
    v, r = (project(letter).view(-1, heads, 1, size) for letter in "vr")
    decay, bonus = (inputs[name].view(heads, -1, 1) for name in ("decay", "bonus"))
    ys = []
    for t in range(len(k)):
        a = k[t] * v[t]
        ys.append(r[t] @ torch.addcmul(state, bonus, a))
        state = torch.addcmul(a, decay, state)
    y = (torch.stack(ys) if len(ys) > 1 else ys[0]).view(len(ys), -1)
    y = functional.group_norm(y, heads, inputs["gn_w"], inputs["gn_b"], 64e-5).view(x.shape).to(x.dtype)
    if "wg" in inputs:
        y = (y * functional.silu(project("g"))).to(x.dtype)
    out = x + product(y, inputs["wo"]).to(x.dtype)
    return {"out": out, "xx": xx if x.dim() == 1 else xx[-1], "new_state": state}


def rwkv(row: Row, inputs: Tensors) -> Tensors:
    outputs = time_mixing(inputs, lambda a, b: a.float() @ b.float())
    return {name: output.float() for name, output in outputs.items()}


def device_copy(row: Row, inputs: Tensors) -> Peer:
    source = next(iter(inputs.values())).new_empty(row.bytes // 8, dtype=torch.float32).normal_()
    destination = torch.empty_like(source)

    def run() -> Tensors:
        destination.copy_(source)
        return {}

    return run


def rwkv_graph(row: Row, inputs: Tensors) -> Peer:
    # cuBLAS must have started on the stream that captures.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        time_mixing(inputs, torch.matmul)
    stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = time_mixing(inputs, torch.matmul)

    def run() -> Tensors:
        graph.replay()
        return outputs

    return run


def rwkv_products(row: Row, inputs: Tensors) -> Peer:
    matrices = [tensor for name, tensor in inputs.items() if name.startswith("w")]
    product = torch.empty_like(inputs["x"])

    def run() -> Tensors:
        for matrix in matrices:
            torch.mm(inputs["x"], matrix, out=product)
        return {}

    return run


REFERENCES: dict[str, Callable[[Row, Tensors], Tensors]] = {
    "merge_state": merge_state,
    "merge_state_in_place": merge_state_in_place,
    "merge_states": merge_states,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "layer_norm_backward": norm_backward,
    "rms_norm_backward": norm_backward,
    "softmax": lambda row, inputs: {"y": inputs["x"].float().softmax(-1)},
    "group_norm": group_norm,
    "retention_chunkwise": retention_with_decay,
    "retention_recurrent": retention_with_decay,
    "rwkv5_step": rwkv,
    "rwkv5_sequence": rwkv,
}
PREPARATIONS = {"rwkv5_step": prepare_rwkv, "rwkv5_sequence": prepare_rwkv}
PEERS: dict[str, Callable[[Row, Tensors], Peer]] = {
    "device copy": device_copy,
    "CUDA graph": rwkv_graph,
    "its GEMMs": rwkv_products,
}
