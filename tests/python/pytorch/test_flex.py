"""flex_attention, against its functions run on whole tensors of indices in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
import pytest
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import flex_attention as theirs

Mod = Callable[..., Any]
B, H, QUERIES, KEYS = 2, 4, 150, 290


def definition(
    q: Tensor, k: Tensor, v: Tensor, score_mod: Mod | None = None, mask_mod: Mod | None = None
) -> tuple[Tensor, Tensor]:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * q.shape[3] ** -0.5
    position = torch.meshgrid(*(torch.arange(size, device=q.device) for size in scores.shape), indexing="ij")
    scores = score_mod(scores, *position) if score_mod else scores
    scores = scores.masked_fill(~mask_mod(*position), -torch.inf) if mask_mod else scores
    empty = (scores == -torch.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    return scores.softmax(-1).masked_fill(empty, 0) @ v, scores.logsumexp(-1).masked_fill(
        empty[..., 0], -torch.inf
    )


def operands(device: str, queries: int = QUERIES, keys: int = KEYS) -> tuple[Tensor, ...]:
    return random(B, H, queries, 16, device=device), *(random(B, 2, keys, 16, device=device) for _ in "kv")


flex = partial(ops.flex_attention, enable_gqa=True, return_lse=True)


def in_place(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    distance = alias = i - j
    alias *= 2
    return +s - distance.abs() / 2 ** (h + numpy.int64(3))


def without_gradients(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    with torch.no_grad():
        return s.tanh()


SCORE_MODS: dict[str, Mod] = {
    "alibi": lambda s, b, h, i, j: s + torch.exp2(-((h + 1) * 8.0 / H)) * (j - i),
    "in place": in_place,
    "wrapping": lambda s, b, h, i, j: (
        s + (i.to(torch.uint8) - j.to(torch.uint8) < 3) - (j.int() * 123456789 < 0).float()
    ),
    "softcap": lambda s, b, h, i, j: 2 * torch.tanh(s / 2),
    "masking": lambda s, b, h, i, j: torch.where((i - j) % 3 != b, s, -math.inf),
    "integers": lambda s, b, h, i, j: (
        s * (1 + (j - i) // 7 % 2) - (i - j).abs().clamp(max=9) / 4 + (i >> 2 & 1) * (j - 5).fmod(3)
    ),
    "methods": lambda s, b, h, i, j: (
        (s.float() ** 2 + 1).log().to(s.dtype).masked_fill(j == 3, -4) + 2 ** -s.sigmoid()
    ),
    "activations": lambda s, b, h, i, j: (
        functional.gelu(s) - functional.softplus(s) / 2 + functional.silu(-s)
    ),
}


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mods(device: str, name: str) -> None:
    mod = SCORE_MODS[name]
    assert_like_float64(
        partial(flex, score_mod=mod), partial(definition, score_mod=mod), *operands(device, 40, 70)
    )


def mask_mods(device: str) -> dict[str, Mod]:
    documents = torch.arange(KEYS, device=device) // 100
    prefixes = torch.tensor([10, 140], device=device)
    return {
        "window": theirs.and_masks(lambda b, h, i, j: i >= j, lambda b, h, i, j: i - j < 20 * (h + 1)),
        "prefix": theirs.or_masks(lambda b, h, i, j: j < prefixes[b], lambda b, h, i, j: i >= j),
        "documents": lambda b, h, i, j: documents[i] == documents[j],
        "neighbours": lambda b, h, i, j: ((i // 10 - j // 10).abs() <= 1) & ~(torch.abs(i % 10 - j % 10) > 2),
    }


@pytest.mark.parametrize(
    ("name", "side"), [("window", 128), ("prefix", 128), ("documents", (32, 48)), ("neighbours", 8)]
)
def test_block_masks(device: str, name: str, side: Any) -> None:
    mod = mask_mods(device)[name]
    blocks = theirs.create_block_mask(
        mod, B if name == "prefix" else None, H if name == "window" else None, QUERIES, KEYS, device, side
    )
    assert_like_float64(
        partial(flex, block_mask=blocks), partial(definition, mask_mod=mod), *operands(device)
    )


def test_blocks_that_are_not_listed_are_hidden_and_may_hold_nan(device: str) -> None:
    counts = torch.tensor([1, 2], dtype=torch.int32, device=device)
    indices = torch.tensor([[2, 1, 0], [2, 0, 1]], dtype=torch.int32, device=device)
    blocks = theirs.BlockMask.from_kv_blocks(counts, indices, seq_lengths=(QUERIES, KEYS))
    hidden = (torch.arange(KEYS, device=device) // 128 == 1)[:, None]
    assert_like_float64(
        lambda q, k, v: flex(
            q, k.masked_fill(hidden, torch.nan), v.masked_fill(hidden, torch.nan), block_mask=blocks
        ),
        partial(definition, mask_mod=lambda b, h, i, j: (j >= 256) | ((i >= 128) & (j < 128))),
        *operands(device),
    )


def test_captured_tensors_have_gradients(device: str) -> None:
    def with_learned(attend: Mod, q: Tensor, k: Tensor, v: Tensor, table: Tensor, gain: Tensor) -> Any:
        return attend(q, k, v, lambda s, b, h, i, j: s * gain.exp() + table[h, i - j] * table[0, -1])

    learned = random(H, 140, device=device), random(device=device, dtype=torch.float32)
    assert_like_float64(
        partial(with_learned, flex), partial(with_learned, definition), *operands(device, 40, 70), *learned
    )


def test_is_pytorchs_function(device: str) -> None:
    q, k, v = (x.detach().float() for x in operands(device))
    q = q.transpose(1, 2).contiguous().transpose(1, 2)
    table = torch.randn(H, KEYS, device=device)
    arguments = {
        "score_mod": lambda s, b, h, i, j: s + table[h][j],
        "block_mask": theirs.create_block_mask(lambda b, h, i, j: i > j, B, None, QUERIES, KEYS, device),
        "scale": 0.3,
        "enable_gqa": True,
        "return_aux": theirs.AuxRequest(lse=True),
    }
    want, aux = theirs.flex_attention(q, k[:1], v[:1], **arguments)
    for function in (ops.flex_attention, torch.compile(ops.flex_attention, backend="aot_eager")):
        got, our_aux = function(q, k[:1], v[:1], **arguments)
        assert got.stride() == want.stride()
        assert_close(got, want, 1e-4)
        assert_close(our_aux.lse, aux.lse, 1e-4)


def test_what_cannot_be_traced_is_named() -> None:
    q, table = random(1, 1, 4, 16, device="cpu"), torch.ones(4, 4)
    cases: dict[str, Mod] = {
        "'cumsum'": lambda s, b, h, i, j: s.cumsum(0),
        "'atan'": lambda s, b, h, i, j: torch.atan(s),
        "'add' with alpha=": lambda s, b, h, i, j: torch.add(s, i, alpha=2),
        "`if`": lambda s, b, h, i, j: s if i > j else -s,
        "Python number": lambda s, b, h, i, j: math.tanh(s),
        "2 dimensions with 1 indices": lambda s, b, h, i, j: s + table[i],
        "no_grad": without_gradients,
        "float64": lambda s, b, h, i, j: s + table.double()[i, j],
        "slice": lambda s, b, h, i, j: s + table[i, :],
        "not 2 integers": lambda s, b, h, i, j: table[i, s],
    }
    for message, mod in cases.items():
        with pytest.raises(tlc.Error, match=message):
            ops.flex_attention(q, q, q, mod)
    with pytest.raises(tlc.Error, match="block_mask is for lengths"):
        ops.flex_attention(q, q, q, block_mask=theirs.create_block_mask(theirs.noop_mask, 1, 1, 8, 8, "cpu"))
