"""The rows of the merges, the norms, retention with decay and RWKV-5."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from rows import EXAMPLES, Row, Spec

MODULE = "sequence_operators"
COPY = "device copy"
COPY_FLOOR = 0.92


def size(*specs: Spec) -> int:
    return sum((4 if dtype == "f32" else 2) * prod(shape) for dtype, shape in specs)


def bound_by_memory(
    name: str,
    inputs: dict[str, Spec],
    outputs: list[Spec],
    peer: str,
    floor: float | None,
    **parameters: str,
) -> Row:
    """`name` is suite/program-problem. Each input is read once, and each output written once."""
    program = name.split("/")[1].split("-")[0]
    moved = size(*inputs.values(), *outputs)
    return Row(name, program, inputs, peer, floor, bytes=moved, parameters=parameters, module=MODULE)


def merges() -> Iterator[Row]:
    def state(*rows: int, dtype: str = "f16") -> list[Spec]:
        return [(dtype, (*rows, 128)), ("f32", rows)]

    one = state(32768, 32)
    for program, names in (
        ("merge_state", ("v_a", "s_a", "v_b", "s_b")),
        ("merge_state_in_place", ("v", "s", "v_other", "s_other")),
    ):
        inputs = dict(zip(names, 2 * one, strict=True))
        yield bound_by_memory(f"bandwidth/{program}-32768", inputs, one, COPY, COPY_FLOOR, base="2")
    for dtype, tokens, count in (("f16", 16384, 3), ("f16", 8192, 8), ("f32", 1024, 32)):
        inputs = dict(zip(("v_parts", "s_parts"), state(tokens, count, 32, dtype=dtype), strict=True))
        name = f"bandwidth/merge_states-{dtype}-{tokens}x{count}"
        yield bound_by_memory(name, inputs, state(tokens, 32, dtype=dtype), COPY, COPY_FLOOR, base="2")


def norm(program: str, dtype: str, shape: tuple[int, ...], floor: float | None = COPY_FLOOR) -> Row:
    x, weights = (dtype, shape), (dtype, shape[1:2])
    name = f"bandwidth/{program}-{dtype}-{'x'.join(map(str, shape))}"
    parameters = {"groups": "32"} if program == "group_norm" else {}
    return bound_by_memory(name, {"x": x, "gamma": weights, "beta": weights}, [x], COPY, floor, **parameters)


def norms() -> Iterator[Row]:
    for rows, length in (
        (524288, 256),
        (262144, 512),
        (131072, 768),
        (131072, 1024),
        (131072, 1280),
        (32768, 4096),
        (32768, 5120),
        (16384, 7168),
        (16384, 11008),
        (8192, 16384),
        (6144, 20480),
        (5120, 24576),
        (4608, 28672),
        (4096, 32768),
        (2048, 65536),
        (1024, 131072),
    ):
        yield norm("layer_norm", "f16", (rows, length))
    yield norm("layer_norm", "bf16", (16384, 8192))
    yield norm("layer_norm", "f32", (16384, 4096))
    for shape in (
        (2048, 1280, 64),
        (512, 1280, 256),
        (256, 512, 1024),
        (1024, 1024, 196),
        (256, 256, 3136),
        (128, 320, 4096),
        (64, 512, 4096),
        (32, 256, 16384),
    ):
        yield norm("group_norm", "f16", shape)
    # These are read twice.
    yield norm("group_norm", "f16", (4, 128, 2**18), None)
    for power in (18, 19, 20, 21):
        yield norm("layer_norm", "f16", (2 ** (27 - power), 2**power), None)


def rows_of_each_length() -> Iterator[Row]:
    for power in range(8, 18):
        x: Spec = ("bf16", (2 ** (27 - power), 2**power))
        weights: Spec = ("bf16", (2**power,))
        problems = {
            "rows/layer_norm": {"x": x, "gamma": weights, "beta": weights},
            "rows/rms_norm": {"x": x, "gamma": weights},
            "rows/softmax": {"x": x},
            "norm_gradients/layer_norm_backward": {"x": x, "gamma": weights, "d_y": x},
            "norm_gradients/rms_norm_backward": {"x": x, "gamma": weights, "d_y": x},
        }
        for name, inputs in problems.items():
            row = bound_by_memory(f"{name}-{2**power}", inputs, [x], COPY, None)
            yield replace(row, folder=EXAMPLES) if row.program == "softmax" else row


def retentions() -> Iterator[Row]:
    for dtype in ("bf16", "f16"):
        tokens: Spec = (dtype, (4, 8192, 16, 128))
        name = f"sequence/retention_chunkwise-{dtype}"
        yield bound_by_memory(
            name, dict.fromkeys("qkv", tokens), [tokens, ("f32", (4, 16, 128, 128))], "FLA", 1.2
        )
    token: Spec = ("bf16", (256, 1, 16, 128))
    state: Spec = ("f32", (256, 16, 128, 128))
    inputs = dict.fromkeys("qkv", token) | {"state": state}
    yield bound_by_memory("sequence/retention_recurrent-step", inputs, [token, state], COPY, None)


def rwkv_inputs(tokens: tuple[int, ...], version: str) -> dict[str, Spec]:
    heads, width = 64, 4096
    letters = "kvr" if version == "5" else "kvrg"
    inputs: dict[str, Spec] = {"x": ("f16", (*tokens, width)), "state": ("f32", (heads, 64, 64))}
    inputs |= dict.fromkeys(("sx", "ln_w", "ln_b", *(f"mix_{z}" for z in letters)), ("f16", (width,)))
    inputs |= dict.fromkeys(("gn_w", "gn_b"), ("f32", (width,)))
    inputs |= dict.fromkeys((f"w{z}" for z in letters + "o"), ("f16", (width, width)))
    return inputs | dict.fromkeys(("decay", "bonus"), ("f32", (heads, 64) if version == "5.2" else (heads,)))


def rwkvs() -> Iterator[Row]:
    for version, floor in (("5", 1.7), ("5.2", None)):
        inputs = rwkv_inputs((), version)
        outputs = [inputs[name] for name in ("x", "sx", "state")]
        yield bound_by_memory(f"sequence/rwkv5_step-{version}", inputs, outputs, "CUDA graph", floor)
    inputs = rwkv_inputs((2048,), "5.2")
    flops = 5 * 2 * 2048 * 4096**2
    yield Row(
        "sequence/rwkv5_sequence-5.2", "rwkv5_sequence", inputs, "its GEMMs", 0.72, flops, module=MODULE
    )


def all_rows() -> Iterator[Row]:
    for rows in (merges, norms, rows_of_each_length, retentions, rwkvs):
        yield from rows()
