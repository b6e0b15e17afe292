"""The pass that finds attention which is written out by hand."""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any

import pytest
import torch
from references import assert_close, random, results_and_gradients
from tlc.torch import FusingBackend
from torch import Tensor
from torch.nn import functional

B, S, N, H = 2, 24, 3, 16
Written = Callable[[Tensor, Tensor, Tensor, Tensor], Any]


def heads_first(*tensors: Tensor) -> list[Tensor]:
    return [x.transpose(1, 2) for x in tensors]


def future(q: Tensor) -> Tensor:
    return torch.ones(S, S, dtype=torch.bool, device=q.device).triu(1)


def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k, v)
    return ((q @ k.transpose(-2, -1) / sqrt(q.size(-1))).softmax(-1) @ v).transpose(1, 2)


def with_heads_in_the_batch(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = (x.permute(0, 2, 1, 3).reshape(B * N, S, H) for x in (q, k, v))
    scores = torch.bmm(q, k.permute(0, 2, 1)) * torch.full((), 0.3, device=q.device).to(q.dtype)
    scores = (scores.view(B, N, S, S) + bias).view(B * N, S, S)
    weights = torch.softmax(scores.to(torch.promote_types(q.dtype, torch.float32)), 2).type_as(scores)
    return torch.bmm(weights, v).view(B, N, S, H).permute(0, 2, 1, 3).reshape(B, S, N * H)


def one_head(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = (x.flatten(2) for x in (q, k, v))
    return torch.matmul(functional.softmax(bias[0, 0] + 0.1 * torch.matmul(q, k.mT), dim=2), v).view(-1)


def widened(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k, v)
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = (q.to(wide) @ k.to(wide).mT - bias) / torch.sqrt(torch.tensor(float(H), device=q.device))
    weights = functional.softmax(torch.where(~future(q), scores, -inf), 3, dtype=wide).to(v.dtype)
    return functional.dropout(weights, 0.5, training=False) @ v


def in_place(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k, v)
    scores = q @ k.mT
    scores /= 4
    scores.masked_fill_(future(q), -inf)
    scores += bias
    return scores.softmax(dim=-1).matmul(v)


def einsum_with_a_filled_row(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    scores = torch.einsum("bjhd, bihd -> bhij", k, q).masked_fill(~future(q), -1e4) * 0.25
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v)


def broadcast_keys(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k[:, :, :1], v[:1, :, :1, :8])
    return (q * 0.25 @ k.mT).softmax(-1) @ v


def added_by_the_product(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = (x[0] for x in heads_first(q, k, v))
    return torch.baddbmm(bias[0], q, k.mT, beta=0.5, alpha=0.25).softmax(-1).bmm(v)


def three_layers(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return in_place(plain(plain(q, k, v, bias), k, v, bias), k, v, bias)


def other_axis(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k, v)
    return (q @ k.mT).softmax(-2) @ v


def weights_returned(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v = heads_first(q, k, v)
    weights = (q @ k.mT).softmax(-1)
    return weights @ v, weights


def scores_used(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q, k, v)
    scores = q @ k.mT
    return scores.softmax(-1) @ v + scores.mean()


def bent(
    change: Callable[[Tensor, Tensor], Tensor], after: Callable[[Tensor], Tensor] = Tensor.contiguous
) -> Written:
    def written(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q, k, v = heads_first(q, k, v)
        return after(change(q @ k.mT, bias).softmax(-1)) @ v

    return written


def keys_changed_meanwhile(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    q, k, v = heads_first(q.detach(), k.detach().clone(), v)
    scores = q @ k.mT
    k[0] = 0
    return scores.softmax(-1) @ v + k


def scores_added_to_a_kept_tensor(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v = heads_first(q, k, v)
    kept = bias.expand(2, B, N, S, S).clone()
    scores = kept[0]
    scores += q @ k.mT
    return scores.softmax(-1) @ v, kept


def run(
    written: Written, inputs: list[Tensor], then: str = "aot_eager", **options: Any
) -> tuple[int, list[Tensor]]:
    torch.compiler.reset()
    backend = FusingBackend(then)
    results = results_and_gradients(
        torch.compile(written, backend=backend, fullgraph=True, **options), inputs
    )
    return backend.fused, results


def operands(device: str, dtype: torch.dtype, with_bias: bool) -> list[Tensor]:
    inputs = [random(B, S, N, H, device=device, dtype=dtype) for _ in "qkv"]
    return [*inputs, random(1, N, S, S, device=device, dtype=dtype).requires_grad_(with_bias)]


def assert_fuses(written: Written, inputs: list[Tensor], count: int, **options: Any) -> None:
    fused, results = run(written, inputs, **options)
    assert fused == count
    exact = results_and_gradients(
        written, [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    )
    for got, want in zip(results, exact, strict=True):
        assert got.dtype == inputs[0].dtype
        assert_close(got, want, 2**-6)


@pytest.mark.parametrize(
    ("written", "with_bias", "count"),
    [
        (plain, False, 1),
        (with_heads_in_the_batch, True, 1),
        (one_head, True, 1),
        (widened, True, 1),
        (in_place, True, 1),
        (einsum_with_a_filled_row, False, 1),
        (broadcast_keys, False, 1),
        (three_layers, True, 3),
        (lambda q, k, v, bias: functional.scaled_dot_product_attention(*heads_first(q, k, v), bias), True, 1),
        (bent(lambda scores, bias: scores.masked_fill(future(scores).long() == 1, -1e9)), False, 1),
        (
            bent(lambda scores, bias: scores.masked_fill(future(scores), -2e4) - 2e4 * ~future(scores)),
            False,
            1,
        ),
        (added_by_the_product, True, 1),
        (bent(lambda scores, bias: scores * bias), True, 1),
        (bent(lambda scores, bias: 3 / (1 + scores.square())), False, 1),
        (bent(lambda scores, bias: bias[0, :, :1] - scores), True, 1),
        (bent(lambda scores, bias: 5 * torch.tanh(scores / 5) + bias), True, 1),
        (bent(lambda scores, bias: scores.masked_fill(bias > 0, 0)), False, 1),
        (bent(lambda scores, bias: scores.masked_fill(bias > 0, -1e4) * -1), False, 1),
    ],
)
def test_matches(device: str, written: Written, with_bias: bool, count: int) -> None:
    assert_fuses(written, operands(device, torch.float16, with_bias), count)


@pytest.mark.usefixtures("inductor")
def test_inductor_takes_the_result_with_dynamic_shapes(device: str) -> None:
    assert_fuses(plain, operands(device, torch.float16, False), 1, then="inductor", dynamic=True)


@pytest.mark.parametrize(
    "written",
    [
        other_axis,
        weights_returned,
        scores_used,
        keys_changed_meanwhile,
        scores_added_to_a_kept_tensor,
        bent(lambda scores, bias: scores.cumsum(-1)),
        bent(lambda scores, bias: scores.mT),
        bent(lambda scores, bias: scores + bias.expand(5, 1, N, S, S)),
        bent(lambda scores, bias: scores.int().float()),
        bent(lambda scores, bias: scores.view(B, N, 1, S * S), lambda weights: weights.view(B, N, S, S)),
        bent(lambda scores, bias: scores, Tensor.square),
    ],
)
def test_near_misses_are_left_alone(written: Written) -> None:
    inputs = [x.detach() for x in operands("cpu", torch.float32, False)]
    fused, results = run(written, inputs, "eager")
    assert fused == 0
    assert all(map(torch.equal, results, results_and_gradients(written, inputs)))


def test_modules_with_dropout_under_autocast(device: str) -> None:
    softmax, dropout = torch.nn.Softmax(-1), torch.nn.Dropout(0.5)

    def written(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q, k = heads_first(q, k)
        with torch.autocast(device, torch.bfloat16):
            return dropout(softmax(q @ k.mT / 4)) @ torch.eye(S, device=device)

    inputs = [x.detach() for x in operands(device, torch.float32, False)]
    fused, (weights,) = run(written, inputs)
    assert (fused, weights.dtype) == (1, torch.bfloat16)
    assert 0.45 < (weights == 0).float().mean() < 0.55
    dropout.eval()
    assert_close(weights, 2 * written(*inputs).double() * (weights != 0), 2**-4)


@pytest.mark.parametrize("family", ["llama", "gemma2", "bloom"])
def test_an_unmodified_model(device: str, family: str) -> None:
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        family, **sizes, num_key_value_heads=2, vocab_size=64, use_cache=False
    )
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").to(device).eval()
    tokens, backend = torch.randint(64, (2, 20), device=device), FusingBackend("eager")
    with torch.no_grad():
        got, want = (run(tokens).last_hidden_state for run in (torch.compile(model, backend=backend), model))
    assert backend.fused == 2
    assert_close(got, want.double(), 1e-4)
