"""The rows of attention's options and of decoding."""

from collections.abc import Iterator
from dataclasses import replace

from rows import Row, Spec

MODULE = "attention_operators"
BATCH, LENGTH, HEADS, DIM = 4, 4096, 16, 128
WINDOW = 1024
# Their squares add up to those of 16 sequences of 4096, within 0.1%.
LENGTHS = (3217, 100, 8000, 5411, 1290, 6803, 2460, 4775, 7152, 640, 5899, 1281)


def dense(name: str, peer: str, floor: float, pairs: float = 1, **parameters: str) -> Row:
    """`pairs` is the share of queries and keys that meet."""
    inputs: dict[str, Spec] = dict.fromkeys("qkv", ("f16", (BATCH, LENGTH, HEADS, DIM)))
    flops = 4 * BATCH * HEADS * LENGTH**2 * DIM * pairs
    return Row(
        f"options/{name}", "attention", inputs, peer, floor, flops, parameters=parameters, module=MODULE
    )


def options() -> Iterator[Row]:
    # A floor against the faster of two peers holds against each.
    for peer in ("cuDNN", "FlexAttention"):
        short = peer.lower().removesuffix("attention")
        row = dense(f"bias-{short}", peer, 1.25)
        yield replace(row, inputs=row.inputs | {"bias": ("f16", (1, HEADS, LENGTH, LENGTH))})
        yield dense(f"alibi-{short}", peer, 1.5, 0.5, causal="top_left", alibi="distance")
        pairs = WINDOW * (LENGTH - WINDOW / 2) / LENGTH**2
        yield dense(f"window-{short}", peer, 1.4, pairs, causal="top_left", window_left=str(WINDOW - 1))
    # Through PyTorch, only one of them has each of these.
    yield dense("softcap-flex", "FlexAttention", 2.0, 0.5, causal="top_left", softcap="30")
    yield dense("dropout-cudnn", "cuDNN", 1.1, dropout="0.1")

    for causal, pairs in (("none", 1), ("top_left", 0.5)):
        name = "full" if causal == "none" else "causal"
        row = dense(f"grouped-{name}", "tlc dense", 0.85, pairs, causal=causal)
        yield replace(row, inputs=row.inputs | dict.fromkeys("kv", ("f16", (BATCH, LENGTH, 4, DIM))))
        inputs: dict[str, Spec] = dict.fromkeys("qkv", ("f16", (sum(LENGTHS), HEADS, DIM)))
        inputs |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), ("i32", (len(LENGTHS) + 1,)))
        flops = 4 * HEADS * DIM * pairs * sum(length**2 for length in LENGTHS)
        yield replace(row, name=f"options/lengths-{name}", inputs=inputs, flops=flops)


def misaligned_bias(length: int) -> Row:
    inputs: dict[str, Spec] = dict.fromkeys("qkv", ("f16", (BATCH, length, HEADS, DIM)))
    inputs["bias"] = ("f16", (1, HEADS, length, length))
    flops = 4 * BATCH * HEADS * length**2 * DIM
    return Row(f"misaligned/bias-{length}", "attention", inputs, "cuDNN", None, flops, module=MODULE)


def decode(batch: int, keys: int, page_size: int | None, peer: str, floor: float) -> Row:
    heads, key_heads = 32, 8
    cache = (batch * keys // page_size, page_size) if page_size else (batch, keys)
    inputs: dict[str, Spec] = {"q": ("f16", (batch, heads, DIM))}
    inputs |= dict.fromkeys(("k_cache", "v_cache"), ("f16", (*cache, key_heads, DIM)))
    if page_size:
        inputs |= {"page_table": ("i32", (batch, keys // page_size)), "lengths": ("i32", (batch,))}
    name = f"decode/{batch}x{keys // 1024}k-{f'pages-of-{page_size}' if page_size else 'contiguous'}"
    return Row(name, "decode", inputs, peer, floor, bytes=4 * batch * keys * key_heads * DIM, module=MODULE)


def all_rows() -> Iterator[Row]:
    yield from options()
    yield from map(misaligned_bias, (4100, 4098, 4097))
    yield decode(32, 8192, None, "cuDNN", 0.95)
    yield decode(32, 8192, 16, "device copy", 0.88)
    for page_size in (None, 16):
        yield decode(1, 131072, page_size, "device copy", 0.80)
