"""The rows of attention for serving: few queries, pages, 8 bits and latent heads."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from rows import Row, Spec, attention

MODULE = "serving_operators"
HEADS, KEY_HEADS, DIM = 32, 8, 128
# The queries and keys of each sequence: decodes, and then two prefills.
MIXED = [(1, 1024 + 96 * n) for n in range(64)] + [(2048, 2048)] * 2


def few_queries(batch: int, queries: int, keys: int) -> Row:
    inputs: dict[str, Spec] = {"q": ("bf16", (batch, queries, HEADS, DIM))}
    inputs |= dict.fromkeys("kv", ("bf16", (batch, keys, KEY_HEADS, DIM)))
    name = f"few_queries/attention-{batch}x{queries}x{keys // 1024}k"
    moved = 4 * batch * keys * KEY_HEADS * DIM
    return Row(name, "attention", inputs, "PyTorch's best", 0.97, bytes=moved, module=MODULE)


def paged(
    name: str, q: tuple[int, ...], page: tuple[int, ...], keys: int, peer: str, floor: float | None
) -> Row:
    """Every sequence has room for so many keys."""
    batch = q[0] if len(q) == 4 else len(MIXED)
    inputs: dict[str, Spec] = {"q": ("bf16", q)}
    inputs |= dict.fromkeys("kv", ("bf16", (batch * keys // page[0], *page)))
    inputs |= {"page_table": ("i32", (batch, keys // page[0])), "key_lengths": ("i32", (batch,))}
    parameters = {"causal": "bottom_right"}
    moved = 4 * batch * keys * prod(page[1:])
    return Row(f"serving/{name}", "attention", inputs, peer, floor, 0, moved, parameters, module=MODULE)


def latent(heads: int, floor: float | None) -> Row:
    row = paged(f"latent-{heads}", (128, 1, heads, 576), (64, 1, 576), 4096, "device copy", floor)
    inputs = {name: spec for name, spec in row.inputs.items() if name != "v"}
    flops = 0 if floor else 2 * 128 * heads * 4096 * (576 + 512)
    parameters = row.parameters | {"value_dim": "512"}
    return replace(row, inputs=inputs, flops=flops, bytes=row.bytes // 2, parameters=parameters)


def all_rows() -> Iterator[Row]:
    for batch, queries, keys in product((1, 8, 32), (1, 4, 16), (8192, 32768)):
        yield few_queries(batch, queries, keys)

    page = (16, KEY_HEADS, DIM)
    row = paged("prefill-pages-of-16", (4, 4096, HEADS, DIM), page, 4096, "tlc dense", 0.92)
    yield replace(row, flops=2 * 4 * HEADS * DIM * 4096**2)
    row = paged("mixed", (sum(queries for queries, _ in MIXED), HEADS, DIM), page, 8192, "tlc apart", 1.0)
    moved = 4 * KEY_HEADS * DIM * sum(keys for _, keys in MIXED)
    yield replace(row, inputs=row.inputs | {"cu_seqlens_q": ("i32", (len(MIXED) + 1,))}, bytes=moved)
    row = paged("decode-e4m3", (32, 1, HEADS, DIM), page, 8192, "tlc bf16", 1.8)
    narrow: dict[str, Spec] = dict.fromkeys("kv", ("e4m3", row.inputs["k"][1]))
    yield replace(row, inputs=row.inputs | narrow, bytes=row.bytes // 2)
    yield latent(128, None)
    yield latent(16, 0.90)

    for dim, length, causal in product((128, 256), (1024, 4096, 16384), (False, True)):
        row = attention(f"e4m3_{dim}", "e4m3", dim, length, causal, None)
        sizes = {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}
        inputs: dict[str, Spec] = {
            name: ("e4m3", (16384 // length, length, heads, dim)) for name, heads in sizes.items()
        }
        yield replace(row, inputs=inputs, flops=row.flops * HEADS * dim / 2048, module=MODULE)
