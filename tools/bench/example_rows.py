"""The rows of the kernels in docs/examples that vary no shipped one, and of the code for earlier GPUs."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from rows import EXAMPLES, Row, Spec, attention, gemm

MODULE = "example_operators"
ELEMENTS = 2**26
GROUPS = (1500, 37, 2048, 0, 3000, 777, 6400, 2622)
SPARSE_BLOCKS = 8


def example(
    program: str, problem: str, inputs: dict[str, Spec], peer: str, floor: float | None, flops: float = 0
) -> Row:
    return Row(
        f"examples/{program}-{problem}", program, inputs, peer, floor, flops, folder=EXAMPLES, module=MODULE
    )


def row_wise(rows: int, width: int) -> Iterator[Row]:
    x: Spec = ("f16", (rows, width))
    size = 2 * rows * width
    floor = 0.95 if size > ELEMENTS else 1
    # A floor against the faster of two peers holds against each.
    for peer in ("eager", "torch.compile"):
        problem = f"{rows}x{width}-{peer.removeprefix('torch.')}"
        yield replace(example("softmax", problem, {"x": x}, peer, floor), bytes=2 * size)
        inputs = {"x": x, "residual": x, "weight": ("f16", (width,))}
        yield replace(example("rms_norm", problem, inputs, peer, floor), bytes=4 * size)
        for k in (8, 50):
            row = example("top_k", f"{k}-{problem}", {"x": x}, peer, 1)
            yield replace(row, bytes=size, parameters={"k": str(k)})


def products() -> Iterator[Row]:
    for side in (4096, 8192):
        inputs: dict[str, Spec] = dict.fromkeys("ab", ("e4m3", (side, side)))
        inputs |= dict.fromkeys(("scale_a", "scale_b"), ("f32", (1,)))
        yield example("fp8_gemm", str(side), inputs, "_scaled_mm", 0.95, 2 * side**3)
    inputs = inputs | {"scale_a": ("f32", (8192, 64)), "scale_b": ("f32", (64, 64))}
    for problem, peer in (("8192", "_scaled_mm"), ("8192-triton", "Triton fp8")):
        yield example("fp8_block_gemm", problem, inputs, peer, 1, 2 * 8192**3)

    for m, n, k in ((1, 12288, 4096), (16, 12288, 4096), (1, 28672, 8192), (16, 28672, 8192)):
        inputs = {"x": ("f16", (m, k)), "w": ("i8", (n, k // 2)), "scales": ("f16", (n, k // 128))}
        yield replace(example("int4_gemm", f"{m}x{n}x{k}", inputs, "f16 cuBLAS", 2), bytes=n * k // 2)

    tokens, experts, side = sum(GROUPS), len(GROUPS), 4096
    inputs = {
        "x": ("bf16", (tokens, side)),
        "w": ("bf16", (experts, side, side)),
        "counts": ("i32", (experts,)),
    }
    for problem, peer in (("ragged", "_grouped_mm"), ("ragged-triton", "Triton grouped")):
        yield example("grouped_gemm", problem, inputs, peer, 1, 2 * tokens * side**2)

    for side, channels in ((64, 256), (32, 512)):
        image, filters = (32, side, side, channels), (channels, 3, 3, channels)
        inputs = {"x": ("f16", image), "w": ("f16", filters)}
        yield example(
            "conv2d", f"{side}x{side}x{channels}", inputs, "cuDNN", 0.80, 18 * prod(image) * channels
        )


def sequences() -> Iterator[Row]:
    inputs: dict[str, Spec] = {"q": ("bf16", (128, 128, 576)), "cache": ("bf16", (128, 4096, 576))}
    yield example("mla_decode", "128x4k", inputs, "equal GEMM", 0.60, 2 * 128 * 128 * 4096 * (576 + 512))

    shape = (4, 4096, 16, 128)
    inputs = dict.fromkeys("qkv", ("f16", shape))
    inputs |= {"counts": ("i32", (16, 32)), "blocks": ("i32", (16, 32, SPARSE_BLOCKS))}
    flops = 4 * prod(shape) * 128 * SPARSE_BLOCKS
    yield example("block_sparse_attention", "quarter", inputs, "FlexAttention", 1, flops)

    shape = (8, 4096, 32, 64)
    inputs = {"x": ("f16", shape), "dt": ("f32", shape[:3]), "a": ("f32", (32,))}
    inputs |= dict.fromkeys("bc", ("f16", (8, 4096, 128)))
    yield replace(example("mamba2_scan", "8x4k", inputs, "torch.compile", 1), bytes=4 * prod(shape))


def all_rows() -> Iterator[Row]:
    for width in (100, 4096, 32768, 131072):
        yield from row_wise(ELEMENTS // width, width)
    yield from row_wise(16, 131072)
    yield from products()
    yield from sequences()
    for dim, causal in ((128, False), (128, True), (64, False), (256, False)):
        row = attention("sm_80", "f16", dim, 4096, causal, 0.90)
        floor = row.floor if dim == 128 else None
        yield replace(row, peer="FlashAttention-2", floor=floor, arch="sm_80", module=MODULE)
    yield replace(gemm("sm_80", "f16", (4096, 4096, 4096), "nn", None), arch="sm_80")
