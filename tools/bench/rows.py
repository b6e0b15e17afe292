"""The problems that are timed, each with its peer and the least ratio to it that tlc should reach."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import product
from math import prod
from pathlib import Path

Spec = tuple[str, tuple[int, ...]]  # an element type and a shape

ROOT = Path(__file__).parents[2]
EXAMPLES = "docs/examples"

# The least geometric mean of a whole suite's ratios.
MEAN_FLOORS = {
    "attention": 1.21,
    "skinny": 0.90,
    "backward": 0.95,
    "heads_of_72": 1.05,
    "rows": 0.95,
    "norm_gradients": 0.88,
}
MEAN_FLOORS |= {"textbook": 1.10, "flash": 0.98, "layers": 1.0}
MEAN_FLOORS |= {"few_queries": 1.4, "e4m3_128": 1.40, "e4m3_256": 1.65}
# Their rows have unlike peers, so a mean would say nothing.
MIXED_SUITES = {"core", "retention", "options", "decode", "sequence", "examples", "sm_80", "gradients"}
MIXED_SUITES |= {"misaligned", "drafts", "f32", "serving", "linear"}
# The peers that need another package and are tried in several configurations, and the module of each.
WRITTEN_PEERS = {
    "Triton": "triton_retention",
    "TileLang": "tilelang_retention",
    "FLA": "fla_linear",
    "Triton fp8": "triton_block_gemm",
    "Triton grouped": "triton_grouped_gemm",
}
# Further modules with an `all_rows`.
ROW_MODULES = (
    "attention_rows",
    "sequence_rows",
    "example_rows",
    "backward_rows",
    "draft_rows",
    "layer_rows",
    "serving_rows",
    "linear_rows",
)


@dataclass(frozen=True)
class Row:
    name: str  # suite/problem
    program: str
    inputs: dict[str, Spec]
    peer: str
    floor: float | None
    flops: float = 0  # that the problem needs; 0 if it is bound by bandwidth
    bytes: int = 0
    parameters: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # of the program's source, if it is not a shipped one
    # Has its entry of REFERENCES and of PEERS, and one of PREPARATIONS if standard normal inputs will not do.
    module: str = "operators"
    arch: str = ""  # the target, if not the GPU's own

    def source(self) -> str:
        return str(ROOT / self.folder / f"{self.program}.cpp") if self.folder else self.program


def gemm(suite: str, dtype: str, size: tuple[int, int, int], transposes: str, floor: float | None) -> Row:
    m, n, k = size
    transpose_a, transpose_b = (letter == "t" for letter in transposes)
    return Row(
        f"{suite}/gemm-{dtype}-{m}x{n}x{k}-{transposes}",
        "gemm",
        {"a": (dtype, (k, m) if transpose_a else (m, k)), "b": (dtype, (n, k) if transpose_b else (k, n))},
        "cuBLAS",
        floor,
        flops=2 * m * n * k,
        parameters={"transpose_a": str(transpose_a).lower(), "transpose_b": str(transpose_b).lower()},
    )


def attention(suite: str, dtype: str, dim: int, length: int, causal: bool, floor: float | None) -> Row:
    """16k tokens of hidden size 2048."""
    shape = (16384 // length, length, 2048 // dim, dim)
    return Row(
        f"{suite}/attention-{dtype}-d{dim}-{length // 1024}k-{'causal' if causal else 'full'}",
        "attention",
        dict.fromkeys("qkv", (dtype, shape)),
        "cuDNN",
        floor,
        flops=(2 if causal else 4) * prod(shape) * length,
        parameters={"causal": "top_left" if causal else "none"},
    )


def retention(name: str, program: str, peer: str, floor: float | None, length: int = 4096) -> Row:
    heads, key_dim, value_dim = 32, 256, 448
    inputs: dict[str, Spec] = dict.fromkeys("qk", ("f16", (1, length, heads, key_dim)))
    inputs |= {"v": ("f16", (1, length, heads, value_dim)), "mask": ("f16", (heads, length, length))}
    return Row(name, program, inputs, peer, floor, flops=2 * heads * length**2 * (key_dim + value_dim))


def merge_state(suite: str, tokens: int, floor: float) -> Row:
    heads, dim = 32, 128
    values, sums = ("f16", (tokens, heads, dim)), ("f32", (tokens, heads))
    return Row(
        f"{suite}/merge_state-{tokens}",
        "merge_state",
        {"v_a": values, "s_a": sums, "v_b": values, "s_b": sums},
        "torch.add",
        floor,
        bytes=3 * tokens * heads * (2 * dim + 4),
        parameters={"base": "2"},
    )


def variation(program: str, base: Row, **more_inputs: Spec) -> Row:
    """An example that is timed against the shipped kernel it varies."""
    return replace(
        base,
        name=f"variations/{program}",
        program=program,
        inputs=base.inputs | more_inputs,
        peer=f"tlc {base.program}",
        parameters={},
        folder=EXAMPLES,
    )


def all_rows() -> Iterator[Row]:
    for dtype, side in product(("f16", "bf16"), (4096, 8192)):
        yield gemm("core", dtype, (side, side, side), "nn", 0.85)
    for causal in (False, True):
        yield attention("core", "f16", 128, 4096, causal, 0.70)
    yield retention("core/retention", "retention", "eager", 2.2)
    yield retention("core/retention_scheduled", "retention_scheduled", "eager", None)
    for tokens in (2048, 32768):
        yield merge_state("core", tokens, 0.95)

    for dtype, dim, causal, length in product(("bf16", "f16"), (64, 128, 256), (False, True), (1, 4, 16)):
        yield attention("attention", dtype, dim, 1024 * length, causal, 1.12)

    for dim, causal, length in product((72, 80, 96), (False, True), (1, 4)):
        yield attention(f"heads_of_{dim}", "bf16", dim, 1024 * length, causal, None)

    for dim, causal, length in product((64, 128, 256), (False, True), (1, 4, 16)):
        base = attention("flash", "bf16", dim, 1024 * length, causal, None)
        yield replace(
            variation("flash_attention", base), name=base.name, parameters={"causal": str(causal).lower()}
        )

    sizes = ((4096, 4096, 4096), (8192, 8192, 8192), (2048, 28672, 8192), (8192, 4096, 1024))
    for size, transposes in product(sizes, ("nn", "nt", "tn", "tt")):
        yield gemm("gemm", "f16", size, transposes, 0.98)

    # The layers of a 7B model: QKV, output, up and down projections.
    layers = ((12288, 4096), (4096, 4096), (11008, 4096), (4096, 11008))
    for m, (n, k) in product((1, 16, 128, 1000), layers):
        yield gemm("skinny", "f16", (m, n, k), "nt", None)
    yield gemm("skinny", "f16", (4097, 4097, 4097), "nn", None)

    yield retention("retention/retention-equal-gemm", "retention", "equal GEMM", 0.70)
    for peer in ("Triton", "TileLang"):
        yield retention(f"retention/retention-{peer.lower()}", "retention", peer, None)

    base = attention("variations", "f16", 128, 4096, False, 0.85)
    yield variation("sigmoid_attention", base)
    yield variation("sink_attention", base, sink=("f32", (16,)))
    base = gemm("variations", "f16", (4096, 4096, 4096), "nn", 0.85)
    yield variation("gemm_bias_gelu", base, bias=("f16", (4096,)))

    for length in (4100, 4098, 4097):
        yield retention(f"misaligned/retention-{length}", "retention", "eager", None, length)
        for size in ((4096, 4096, length), (4096, length, length)):
            row = gemm("misaligned", "f16", size, "nn", None)
            yield replace(row, parameters=row.parameters | {"pad": "false"})

    for transposes in ("nn", "nt"):
        yield gemm("f32", "f32", (4096, 4096, 4096), transposes, 1.5)
    for dim in (64, 128):
        yield replace(attention("f32", "f32", dim, 1024, False, 1), peer="PyTorch")

    for module in ROW_MODULES:
        yield from import_module(module).all_rows()
