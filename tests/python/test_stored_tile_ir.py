"""Tile IR that a release wrote still means what it did."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tlc
from safetensors.numpy import load_file

STORED = Path(__file__).parents[1] / "runtime/tile_ir/version_1"


@pytest.mark.parametrize(("device", "arch"), [("ref", ""), ("sim", "sm_90a"), ("sim", "sm_86")])
def test_version_1(device: str, arch: str, capfd: pytest.CaptureFixture[str]) -> None:
    stored = load_file(STORED.with_suffix(".safetensors"))
    results: dict[str, Any] = {name: np.full_like(stored[name], -7) for name in ("c", "bits", "total")}
    program = tlc.load(STORED.with_suffix(".mlir"), device=device, arch=arch)
    program(a=stored["a"], b=stored["b"], **results)
    for name, result in results.items():
        np.testing.assert_allclose(result, stored[name], rtol=0, atol=1e-5, err_msg=name)
    assert "".join(capfd.readouterr()) == "row 69 has 7 bits\n"
    with pytest.raises(tlc.Error, match="K must be a multiple of 8"):
        program(a=stored["a"][:, :36], b=stored["b"][:, :36], **results)
    with pytest.raises(tlc.Error, match="check failed: a peak is at most 16"):
        program(a=stored["a"], b=stored["b"], **results, scale=float("nan"))
