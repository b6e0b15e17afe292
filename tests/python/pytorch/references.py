"""The operators' definitions, for float64 and autograd, and how results are held against them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

TOLERANCES = {torch.float16: 2**-8, torch.bfloat16: 2**-5, torch.float32: 1e-4}


def random(*shape: int, device: str, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.randn(shape, device=device).to(dtype).requires_grad_()


def assert_close(got: Tensor, want: Tensor, tolerance: float, name: str = "") -> None:
    """Each element, relative to its size plus the larger root mean square of its row and its tensor."""
    assert got.shape == want.shape, name
    squares = want.nan_to_num(0, 0, 0).square()
    scale = torch.maximum(squares.mean(-1, keepdim=True), squares.mean()).sqrt()
    if not squares.any():
        # Terms of the inputs' size cancel, as in the gradient of a query that sees one key.
        scale = scale + 2**-10
    error = torch.where(got == want, 0, (got - want).abs() / (want.abs() + scale))
    assert (error <= tolerance).all(), f"{name}: the error is {error.max()}"


def results_and_gradients(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients that come back to it are the same at each call, and exact in any type."""
    results = function(*inputs)
    results = [results] if isinstance(results, Tensor) else list(results)
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(x.shape, generator=generator).bfloat16().half().to(x) for x in results]
    wanted = [x for x in inputs if x.requires_grad]
    return [*results, *(torch.autograd.grad(results, wanted, seeds) if wanted else ())]


def assert_like_float64(
    function: Callable[..., Any], definition: Callable[..., Any], *inputs: Tensor
) -> None:
    exact = [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs
    ]
    pairs = zip(
        results_and_gradients(function, inputs), results_and_gradients(definition, exact), strict=True
    )
    for place, (got, want) in enumerate(pairs):
        assert_close(got, want, 2 * TOLERANCES[inputs[0].dtype], f"result or gradient {place}")


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    *,
    causal: str = "none",
    offset: int = 0,
    window_left: int = -1,
    window_right: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    alibi_slopes: Tensor | None = None,
    key_mask: Tensor | None = None,
    keep: Tensor | None = None,
    dropout: float = 0,
) -> tuple[Tensor, Tensor]:
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    i, j = torch.arange(q.shape[1], device=q.device)[:, None], torch.arange(k.shape[1], device=q.device)
    ahead = j - (i + offset + (0 if causal == "top_left" else k.shape[1] - q.shape[1]))
    scores = scores if bias is None else scores + bias
    scores = scores if alibi_slopes is None else scores - alibi_slopes[:, None, None] * ahead.abs()
    right = window_right if causal == "none" else 0
    hidden = (ahead > right) & (right >= 0) | (ahead < -window_left) & (window_left >= 0)
    hidden = hidden if key_mask is None else hidden | ~key_mask[:, None, None]
    empty = hidden.all(-1, keepdim=True)
    scores = scores.masked_fill(hidden, -torch.inf).masked_fill(empty, 0)
    weights = scores.softmax(-1).masked_fill(empty, 0)
    weights = weights if keep is None else weights * keep / (1 - dropout)
    return torch.einsum("bhij,bjhd->bihd", weights, v), scores.logsumexp(-1).masked_fill(
        empty[..., 0], -torch.inf
    )
