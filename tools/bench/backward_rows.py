"""The rows of attention's backward pass. Its work counts as five products, however many a kernel takes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from attention_rows import LENGTH, LENGTHS
from rows import Row, Spec

LIKE_Q = ("q", "k", "v", "o", "d_o")


def attention(prefix: str, dim: int, causal: bool, length: int = LENGTH, **parameters: str) -> Row:
    """16k tokens of hidden size 2048, or the nearest below."""
    batch, heads = 16384 // length, 2048 // dim
    shape = (batch, length, heads, dim)
    inputs: dict[str, Spec] = dict.fromkeys(LIKE_Q, ("bf16", shape))
    return Row(
        f"{prefix}-d{dim}-{length // 1024}k-{'causal' if causal else 'full'}",
        "attention_backward",
        inputs | {"lse": ("f32", (batch, heads, length))},
        "cuDNN",
        None,
        flops=(5 if causal else 10) * prod(shape) * length,
        parameters={"causal": "top_left" if causal else "none", **parameters},
        module="backward_operators",
    )


def packed(dim: int) -> Row:
    tokens, heads = sum(LENGTHS), 2048 // dim
    inputs: dict[str, Spec] = dict.fromkeys(LIKE_Q, ("bf16", (tokens, heads, dim)))
    inputs |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), ("i32", (len(LENGTHS) + 1,)))
    return replace(
        attention("gradients/lengths", dim, True),
        inputs=inputs | {"lse": ("f32", (heads, tokens))},
        peer="dense cuDNN",
        flops=5 * heads * dim * sum(length**2 for length in LENGTHS),
    )


def cross(batch: int, queries: int, heads: int, dim: int) -> Row:
    """Images that attend to a prompt of 77 tokens."""
    inputs: dict[str, Spec] = dict.fromkeys(LIKE_Q, ("bf16", (batch, queries, heads, dim)))
    inputs |= dict.fromkeys("kv", ("bf16", (batch, 77, heads, dim)))
    return replace(
        attention("cross", dim, False),
        name=f"cross/backward-{batch}x{queries}x{heads}x{dim}",
        inputs=inputs | {"lse": ("f32", (batch, heads, queries))},
        flops=10 * batch * queries * heads * dim * 77,
        floor=1,
    )


def all_rows() -> Iterator[Row]:
    for shape in ((8, 4096, 10, 64), (2, 4096, 8, 40), (16, 1024, 20, 64), (4, 4096, 16, 128)):
        row = cross(*shape)
        yield row
        inputs = {name: row.inputs[name] for name in "qkv"}
        name = row.name.replace("backward", "forward")
        yield replace(
            row, name=name, program="attention", inputs=inputs, flops=row.flops * 0.4, module="operators"
        )
    for dim, causal, length in product((64, 128), (False, True), (1024, 4096, 16384)):
        yield attention("backward/attention", dim, causal, length)
    for dim, causal in product((64, 128), (False, True)):
        yield attention("gradients/deterministic", dim, causal, deterministic="true")
    for dim in (96, 256):
        yield attention("gradients/attention", dim, True)
    row = attention("gradients/grouped", 128, True)
    yield replace(row, inputs=row.inputs | dict.fromkeys("kv", ("bf16", (4, LENGTH, 4, 128))))
    row = attention("gradients/bias", 128, False)
    yield replace(row, inputs=row.inputs | {"bias": ("bf16", (1, 16, LENGTH, LENGTH))})
    for dim in (64, 128):
        yield attention("gradients/dropout", dim, True, dropout="0.1")
        yield packed(dim)
        row = attention("f32/attention_backward", dim, False, 1024)
        inputs = {name: ("f32", shape) for name, (_, shape) in row.inputs.items()}
        yield replace(row, inputs=inputs, peer="PyTorch", floor=1)
