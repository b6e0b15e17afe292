"""Every architecture of transformers gives the results of eager attention, or is refused by name."""

import re
from collections import Counter, defaultdict
from typing import Any

import pytest
import tlc
import torch
from tlc.torch import _attention, _library, register_with_transformers
from torch import Tensor

transformers = pytest.importorskip("transformers")
from tiny_configurations import configurations  # noqa: E402
from tiny_models import architectures, build, reference_for, run  # noqa: E402

MATCHES, NEVER_CALLS, REFUSED, UNBUILT = (
    "match",
    "match without calling tlc",
    "are refused",
    "cannot be built",
)
# Of the root mean square of a result. Rounding makes about 1e-5, and a wrong mask about 1.
TOLERANCE = 1e-3


def assert_same(got: list[Tensor], want: list[Tensor], call: str) -> None:
    """At padding too, which convolutions and pooling can carry to other tokens."""
    for ours, theirs in zip(got, want, strict=True):
        size = theirs.double().nan_to_num(0, 0, 0).square().mean().sqrt().nan_to_num().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=TOLERANCE * size, msg=lambda x: f"{call}: {x}")


def is_refusal_by_name(error: Exception) -> bool:
    return isinstance(error, tlc.Error) and bool(
        re.match(r"[A-Z]\w+ cannot use tlc's attention: ", str(error))
    )


def outcome_of(class_name: str, launches: list[None], compared: Counter[str]) -> str:
    try:
        model_class = getattr(transformers, class_name)

        build(model_class, next(configurations(model_class)), "tlc", "meta")
    except Exception as error:
        if is_refusal_by_name(error):
            return REFUSED
    try:
        reference = reference_for(class_name)
    except Exception:
        return UNBUILT
    twin, is_refused = reference.twin("tlc"), False
    launches.clear()
    for name, (call, want) in reference.calls.items():
        try:
            assert_same(run(call, twin), want, name)
        except tlc.Error as error:
            assert is_refusal_by_name(error), error
            is_refused = True
    if is_refused or not launches:
        return REFUSED if is_refused else NEVER_CALLS
    compared.update(reference.calls.keys())
    return MATCHES


@pytest.mark.filterwarnings("ignore")
def test_every_architecture(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    register_with_transformers()
    launches: list[None] = []

    def counted(*arguments: Any) -> None:
        launches.append(None)
        _library.launch(*arguments)

    monkeypatch.setattr(_attention, "launch", counted)
    kinds: dict[str, set[str]] = defaultdict(set)
    compared: Counter[str] = Counter()
    wrong = {}
    for kind, class_name in architectures().items():
        try:
            kinds[outcome_of(class_name, launches, compared)].add(kind)
        except Exception as error:
            wrong[kind] = repr(error)
    total = len(architectures())
    with capsys.disabled():
        counts = ", ".join(f"{len(members)} {outcome}" for outcome, members in kinds.items())
        print(f"\nOf {total} architectures, {counts}, and {len(wrong)} are wrong.")
        print(f"Those that {MATCHES} do so in these calls: {dict(compared)}")
        print(f"These {UNBUILT}: {' '.join(sorted(kinds[UNBUILT]))}")
    assert not wrong, "\n".join(f"{kind}: {problem}" for kind, problem in wrong.items())
    assert {"bloom", "mpnet", "gptj"} <= kinds[REFUSED]
    assert {"llama", "bert", "t5", "gpt_oss", "deepseek_v32", "minimax_m3_vl_text", "paligemma"} <= kinds[
        MATCHES
    ]
    assert len(kinds[MATCHES]) >= 0.64 * total
    assert compared["padded"] >= 0.45 * total
    assert compared["padded and cached"] >= 0.3 * total
    assert len(kinds[UNBUILT]) <= 0.09 * total
