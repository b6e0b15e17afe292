"""The Python module, on NumPy arrays."""

import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tlc
from tlc import _core


def integers(*shape: int) -> Any:
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float16)


@pytest.mark.parametrize("device", ["ref", "sim"])
def test_gemm_on_strided_arrays(device: str) -> None:
    a, b = integers(40, 64), integers(48, 64)
    c = np.full((40, 96), np.nan, np.float16)
    b.flags.writeable = False
    tlc.load("gemm", {"transpose_b": True}, device=device)(a[::-1], b, c=c[:, ::2])
    np.testing.assert_array_equal(c[:, ::2], a[::-1] @ b.T)
    assert np.isnan(c[:, 1::2]).all()


@pytest.mark.parametrize("zero", [0, 0.0, np.float32(0), np.int64(0)])
def test_inputs_decide_parameters_and_scalars_go_by_name(zero: Any) -> None:
    q = integers(1, 8, 2, 64)
    attention = tlc.load("attention", {"any_scale": True}, inputs={"q": q}, device="ref")
    shapes = attention.shapes(q=q, k=q, v=q)
    o, lse = np.empty(shapes["o"], np.float16), np.empty(shapes["lse"], np.float32)
    attention(q, q, q, o, lse, scale=zero)
    np.testing.assert_allclose(o[:, 0], q.mean(1), atol=1e-2)
    np.testing.assert_allclose(lse, np.log(8), rtol=1e-5)


def test_describes_and_compiles_without_a_gpu(tmp_path: Path) -> None:
    assert "gemm" in tlc.programs()
    gemm = tlc.load("gemm", inputs={"a": ("bf16", (256, 128))})
    assert [(tensor.name, tensor.use, tensor.dtype) for tensor in gemm.tensors][-1] == ("c", "output", "bf16")
    assert gemm.flops(a=("bf16", (256, 128)), N=512) == 2 * 256 * 512 * 128
    (tmp_path / "gemm.mlir").write_text(gemm.emit("tile"))
    again = tlc.load(tmp_path / "gemm.mlir")
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(lambda _: again.kernels()[0], range(3)))
    assert kernels[0].registers == kernels[2].registers > 0
    assert again.emit("cubin").startswith(b"\x7fELF")


def test_load_uses_a_stored_winner() -> None:
    if "TLC_FAKE_DRIVER" not in os.environ:
        pytest.skip("TLC_FAKE_DRIVER does not name the folder of the stand-in driver")
    script = """import tlc
inputs = dict.fromkeys("ab", ("f16", (128, 128)))
winner = tlc.load("gemm", {"block_m": 64, "block_n": 128}, inputs=inputs, tuned=False).emit("tile")
assert tlc.load("gemm", inputs=inputs).emit("tile") == winner
assert tlc.load("gemm", inputs=inputs, tuned=False).emit("tile") != winner
"""
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.environ["TLC_FAKE_DRIVER"],
        "TLC_TUNING_FILE": str(Path(__file__).parents[1] / "runtime/tune/version_1.json"),
    }
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("gemm is tuned with block_m=64 block_n=128") == 1


def test_outputs_that_are_left_out_are_made() -> None:
    a, b = integers(5, 8), integers(8, 3)
    gemm = tlc.load("gemm")
    c = gemm(a, b)
    gemm.synchronize()
    assert c.dtype == np.float16
    np.testing.assert_array_equal(c, a @ b)
    assert gemm(a, b, c) is None
    q = integers(1, 8, 2, 16)
    attention = tlc.load("attention", inputs={"q": q})
    o, lse = attention(q, q, v=q)
    assert (o.shape, lse.shape, lse.dtype) == (q.shape, (1, 2, 8), np.float32)
    np.testing.assert_array_equal(attention(q, q, q, lse=lse), o)
    with pytest.raises(tlc.Error, match="'b'"):
        gemm(a)

    bounds = np.array([0, 2, 5], np.int32)
    pad = tlc.load("pad", {"S": 3}, inputs={"packed": a, "cu_seqlens": bounds})
    with pytest.raises(tlc.Error, match="no argument settles the size S"):
        pad(a, bounds)
    np.testing.assert_array_equal(pad(a, bounds, S=3)[1], a[2:])


def test_any_exporter_of_dlpack_is_taken() -> None:
    class Bare:
        def __init__(self, array: Any) -> None:
            self.array = array

        def __dlpack__(self, **options: Any) -> Any:
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self) -> Any:
            return self.array.__dlpack_device__()

    a, c = integers(8, 8), np.empty((8, 8), np.float16)
    gemm = tlc.load("gemm")
    gemm(Bare(a), Bare(a), Bare(c))
    np.testing.assert_array_equal(c, a @ a)
    with pytest.raises(tlc.Error, match="Bare has no array namespace"):
        gemm(Bare(a), Bare(a))


def test_bundle_from_bytes_and_from_a_file(tmp_path: Path) -> None:
    contents = tlc.load("merge_state", {"base": 2}).emit("bundle")
    (tmp_path / "merge.tlcb").write_bytes(contents)
    for bundle in (tlc.load_bundle(contents), tlc.load_bundle(tmp_path / "merge.tlcb")):
        assert bundle.name == "merge_state"
        assert bundle.shapes(T=3, H=2)["v"] == [3, 2, 128]
    with pytest.raises(tlc.Error, match="cannot load the bundle"):
        tlc.load_bundle(contents[:-9])


def test_stubs_name_what_the_module_has() -> None:
    def declared(body: list[ast.stmt]) -> set[str]:
        names = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        return {name for name in names if not name.startswith("_")}

    stubs = ast.parse(Path(tlc.__file__).with_name("_core.pyi").read_text())
    assert declared(stubs.body) == {name for name in vars(_core) if name[0] != "_"} == set(tlc.__all__)
    for node in stubs.body:
        if isinstance(node, ast.ClassDef) and node.name in tlc.__all__:
            assert declared(node.body) == {name for name in vars(getattr(tlc, node.name)) if name[0] != "_"}


def test_mistakes_are_named() -> None:
    gemm = tlc.load("gemm", device="ref")
    a, b, c = integers(4, 8), integers(8, 2), integers(4, 2)
    with pytest.raises(tlc.Error, match=r"no parameter 'blok_m' .*block_m"):
        tlc.load("gemm", {"blok_m": 64})
    with pytest.raises(tlc.Error, match="choose from gpu, sim, ref"):
        tlc.load("gemm", device="cpu")
    with pytest.raises(tlc.Error, match="argument 'b': the tensor is float64"):
        gemm(a, b=b.astype(float), c=c)
    with pytest.raises(TypeError, match="argument number 2 is a list"):
        gemm(a, b.tolist(), c)
    with pytest.raises(TypeError, match="DLPack"):
        gemm(a, b.astype(">f2"), c)
    with pytest.raises(TypeError, match="stream"):
        gemm(a, b, c, stream="default")  # type: ignore[arg-type]
    with pytest.raises(tlc.Error, match="null address"):
        gemm(a, b, ("f16", (4, 2)))
    with pytest.raises(tlc.Error, match="overlaps 'a'"):
        gemm(a, b, a[:, :2])
    c.flags.writeable = False
    with pytest.raises(tlc.Error, match="'c' is read-only"):
        gemm(a, b, c)
