"""The rows of linear attention: 4 x 8192 tokens with 16 heads of 128 in bf16, unless their names differ."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from rows import Row, Spec

MODULE = "linear_operators"
# Whether the gates are for each channel, and whether the delta rule applies.
FORMS = {"mamba2": (False, False), "gated_delta": (False, True), "gla": (True, False), "kda": (True, True)}

FLOORS = {"gated_delta": 3.0, "gla": 2.5, "kda": 2.0}


def forward(form: str, shape: tuple[int, ...] = (4, 8192, 16, 128)) -> Row:
    by_channel, delta = FORMS.get(form, (False, False))
    inputs: dict[str, Spec] = dict.fromkeys("qkv", ("bf16", shape))
    inputs["log_decay"] = ("f32", shape if by_channel else shape[:3] if form in FORMS else shape[2:3])
    if delta:
        inputs["beta"] = ("f32", shape[:3])
    moved = (12 if by_channel else 8) * prod(shape)
    return Row(f"linear/{form}", "linear_attention", inputs, "device copy", None, bytes=moved, module=MODULE)


def all_rows() -> Iterator[Row]:
    for form in ("retention", *FORMS):
        row = replace(forward(form), peer="FLA", floor=FLOORS.get(form))
        yield row
        inputs = row.inputs | {"d_o": row.inputs["v"]}
        yield replace(
            row,
            name=f"linear/backward-{form}",
            program="linear_attention_backward",
            inputs=inputs,
            floor=2.0,
            bytes=2 * row.bytes,
        )
    for form in ("retention", "gated_delta"):
        yield replace(
            forward(form, (1, 65536, 8, 128)),
            name=f"linear/{form}-1x64k",
            floor=0.5 if form == "retention" else None,
        )
    yield replace(forward("retention", (4, 8192, 8, 256)), name="linear/retention-d256", floor=0.75)
    row = forward("gated_delta", (256, 1, 16, 128))
    state: Spec = ("f32", (256, 16, 128, 128))
    yield replace(
        row,
        name="linear/step",
        program="linear_attention_recurrent",
        inputs=row.inputs | {"state": state},
        floor=0.92,
        bytes=8 * prod(state[1]),
    )
