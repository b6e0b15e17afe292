"""Users' programs as operators."""

import os
from pathlib import Path

import pytest
import tlc
import tlc.torch as ops
import torch
from references import assert_close, assert_like_float64, random, results_and_gradients
from torch import Tensor

LESSON = Path(__file__).parents[3] / "docs/examples/tutorial/7_swiglu.cpp"
COUNTER = """
#include <tl/dsl.h>
#include "step.h"
using namespace tl;
Program count() {
  Kernel k("count");
  const Expr N = k.dims("N");
  auto Counts = k.inout("counts", i32, {N});
  auto Doubled = k.output("doubled", f32, {2 * N});
  const Expr i = k.grid(N);
  Counts(i) += kStep;
  for (const Expr j : parallel(2)) Doubled(2 * i + j) = Counts(i);
  return k.finish();
}
TL_PROGRAM(count, "counts", count);
"""


@pytest.mark.usefixtures("inductor")
def test_the_tutorials_operator_has_gradients_and_compiles_for_any_size(device: str) -> None:
    swiglu = ops.custom_op(f"{LESSON}:swiglu", f"{LESSON}:swiglu_backward")

    def layer(x: Tensor, gate: Tensor) -> Tensor:
        return swiglu(x, gate=gate, beta=1.7)

    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for shape, stance in (((3, 40), "default"), ((5, 1100), "fail_on_recompile")):
        inputs = [random(*shape, device=device) for _ in range(2)]
        assert_like_float64(layer, lambda x, gate: x * (1.7 * x).sigmoid() * gate, *inputs)
        with torch.compiler.set_stance(stance):
            got = results_and_gradients(compiled, inputs)
        assert all(map(torch.equal, got, results_and_gradients(layer, inputs)))
    x = inputs[0].detach().float()
    assert_close(swiglu(x, x), torch.nn.functional.silu(x.double()) * x, 1e-5)
    for arguments, named, message in (
        ((x,), {}, "takes the tensors x, gate"),
        ((x, x), {"alpha": 1}, "'alpha'"),
        ((x, x[1:]), {}, "'gate'"),
    ):
        with pytest.raises(tlc.Error, match=message):
            swiglu(*arguments, **named)
    with pytest.raises(tlc.Error, match="gives the unknown tensor 'y'"):
        ops.custom_op(f"{LESSON}:swiglu", f"{LESSON}:swiglu")


def test_only_a_changed_source_is_compiled_again(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source, header, log, compiler = (
        tmp_path / name for name in ("count.cpp", "step.h", "log", "compiler.sh")
    )
    source.write_text(COUNTER)
    compiler.write_text(f'echo "$@" >> "{log}"; exec c++ "$@"')
    monkeypatch.setenv("CXX", f"sh {compiler}")
    monkeypatch.setenv("TLC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TLC_CACHE_MB", "16")
    for step, compilations in ((1, 1), (1, 1), (7, 2)):
        header.write_text(f"constexpr int kStep = {step};")
        # Neither is new, nor does the time tell that one has changed.
        for path in (source, header):
            os.utime(path, (0, 0))
        count = torch.compile(ops.custom_op(source), backend="aot_eager", fullgraph=True, dynamic=True)
        for size in (2, 3):
            counts = torch.zeros(size, dtype=torch.int32)
            assert count(counts).tolist() == [step] * 2 * size
            assert counts.tolist() == [step] * size
        assert log.read_text().count(source.name) == compilations
