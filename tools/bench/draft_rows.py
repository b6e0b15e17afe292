"""The rows of tools/bench/drafts: kernels as a new user first writes them, with default options."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from rows import Row, Spec, attention

FOLDER = "tools/bench/drafts"
COPY = "device copy"
BYTES = {"bf16": 2, "f32": 4}


def draft(
    name: str,
    inputs: dict[str, Spec],
    peer: str,
    floor: float | None,
    flops: float = 0,
    moved: int = 0,
    **parameters: str,
) -> Row:
    """`name` is program-problem."""
    program = name.partition("-")[0]
    return Row(
        f"drafts/{name}",
        program,
        inputs,
        peer,
        floor,
        flops,
        moved,
        parameters,
        FOLDER,
        "draft_operators",
    )


def size(spec: Spec) -> int:
    return BYTES[spec[0]] * prod(spec[1])


def textbook() -> Iterator[Row]:
    for dim, causal, length in product((64, 128, 256), (False, True), (1, 4, 16)):
        row = attention("textbook", "bf16", dim, 1024 * length, causal, None)
        parameters = {"d": str(dim), "causal": str(causal).lower()}
        yield replace(row, program="textbook_attention", folder=FOLDER, parameters=parameters)


def products() -> Iterator[Row]:
    shape = (4, 4096, 16, 128)
    flops = 4 * prod(shape) * 4096
    inputs: dict[str, Spec] = dict.fromkeys("qkv", ("bf16", (2, 16384, 16, 128)))
    yield draft("document_attention", inputs | {"doc": ("i32", (2, 16384))}, "FlexAttention", 1.45, flops / 2)
    inputs = dict.fromkeys("qkv", ("e4m3", shape))
    inputs |= {f"scale_{name}": ("f32", (4, 16)) for name in "qkv"}
    yield draft("fp8_attention", inputs, "cuDNN", 1.05, flops)
    inputs = {"x": ("bf16", (4096, 4096)), "w": ("bf16", (128256, 4096)), "target": ("i32", (4096,))}
    yield draft("linear_cross_entropy", inputs, "its GEMM", 0.95, 2 * 4096**2 * 128256)
    inputs = {"x": ("f16", (262144, 128)), "centroids": ("f16", (4096, 128)), "squares": ("f32", (4096,))}
    yield draft("nearest_centroid", inputs, "its GEMM", None, 2 * 262144 * 4096 * 128)
    yield draft("gravity", {"bodies": ("f32", (32768, 4))}, "torch.compile", None, moved=32768 * 28)


def bound_by_memory() -> Iterator[Row]:
    q: Spec = ("bf16", (16384, 32, 128))
    k: Spec = ("bf16", (16384, 8, 128))
    inputs = {"q": q, "k": k, "v": k, "cos_sin": ("f32", (32768, 128))}
    inputs |= dict.fromkeys(("q_weight", "k_weight"), ("bf16", (128,)))
    inputs |= dict.fromkeys(("position", "slot"), ("i32", (16384,)))
    inputs |= dict.fromkeys(("k_cache", "v_cache"), ("bf16", (2048, 16, 8, 128)))
    yield draft("norm_rope_cache", inputs, COPY, 0.95, moved=2 * size(q) + 4 * size(k))
    x: Spec = ("bf16", (8192, 8192))
    yield draft("transpose", {"x": x}, COPY, 0.95, moved=2 * size(x))
    for side in (16, 64):
        x = ("bf16", (2**25 // side**2, side, side))
        yield draft(f"tiny_bmm-{side}", {"a": x, "b": x}, COPY, 0.95, moved=3 * size(x))
    x = ("bf16", (4, 4096, 4096))
    inputs = {"x": x, "w": ("bf16", (4096, 4)), "bias": ("bf16", (4096,))}
    yield draft("causal_conv1d", inputs, COPY, 0.90, moved=2 * size(x))
    for program, length, floor in (
        ("top_p", 4096, None),
        ("top_p_sorted", 4096, 1.3),
        ("top_p_sorted", 16384, 1.3),
    ):
        x = ("f32", (2**24 // length, length))
        yield draft(f"{program}-{length}", {"probs": x}, "eager", floor, moved=3 * size(x))
    x = ("bf16", (8, 4096, 16, 128))
    inputs = dict.fromkeys("qkv", x) | dict.fromkeys(("g", "beta"), ("f32", (8, 4096, 16)))
    yield draft("gated_delta", inputs, COPY, None, moved=4 * size(x))

    x = ("f32", (8192, 8192))
    yield draft("heat_step", {"u": x}, COPY, None, moved=2 * size(x))
    x = ("f32", (32768, 1024, 2))
    yield draft("fourier", {"x": x, "roots": ("f32", (512, 2))}, "eager", None, moved=2 * size(x))
    x = ("f32", (16384, 2048))
    yield draft("discounted_returns", {"rewards": x, "discounts": x}, COPY, None, moved=3 * size(x))


def all_rows() -> Iterator[Row]:
    yield from textbook()
    yield from products()
    yield from bound_by_memory()
