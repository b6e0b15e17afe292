"""The files of --in and --out, written and read back by NumPy, safetensors and PyTorch themselves."""

import json
import os
import resource
import stat
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

from tests.tools.command import COPY, TLC, USER_FILE, tlc

X = np.arange(24, dtype=np.float16).reshape(3, 2, 4)
ATTENTION = ["run", "attention", "--device=ref", "-DB=1", "-DH=1", "-DSq=16", "-DSk=16"]


def copy(element: str = "f16", source: str = "x.npy", result: str = "y.npy", status: int = 0) -> str:
    Path("copy.mlir").write_text(COPY.replace("TYPE", element))
    return tlc("run", "copy.mlir", "--device=ref", f"--in=x={source}", f"--out=y={result}", status=status)


def with_header(header: object, data: bytes = b"") -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize(
    ("dtype", "element"),
    [("?", "i1"), ("i1", "i8"), ("u2", "ui16"), ("i4", "i32"), ("u8", "ui64"), ("f2", "f16"), ("f4", "f32")],
)
@pytest.mark.parametrize("rows", [0, 3])
def test_npy_comes_back_as_numpy_would_write_it(dtype: str, element: str, rows: int) -> None:
    x = np.arange(rows * 8).reshape(rows, 2, 4).astype(dtype)
    np.save("x.npy", x)
    copy(element)
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_in_fortran_order(version: tuple[int, int]) -> None:
    x = np.asfortranarray(np.arange(24, dtype=np.float16).reshape(3, 2, 4))
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    copy()
    np.testing.assert_array_equal(np.load("y.npy"), x)


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        ("f8", "holds float64, which tlc does not read; 'x' is f16, so save it with .astype(np.float16)"),
        ("c8", "complex64"),
        ("O", "Python objects"),
        ("U3", '"U3"'),
        (ml_dtypes.bfloat16, "bf16 (which needs a .safetensors file)"),
        (ml_dtypes.float8_e4m3fn, "fp8"),
        (ml_dtypes.float8_e5m2, "fp8"),
        ([("a", "f4")], "structured"),
        ("f4", "'x' is f32[3, 2, 4]; expected f16[M, 2, 4]"),
    ],
)
def test_npy_of_the_wrong_type(dtype: Any, message: str) -> None:
    np.save("x.npy", np.zeros((3, 2, 4), dtype))
    assert message in copy(status=1)
    assert not Path("y.npy").exists()


def test_damaged_npy() -> None:
    np.save("x.npy", np.ones((3, 2, 4), np.float16))
    whole = Path("x.npy").read_bytes()
    np.savez("x.npz", np.ones(1))
    damaged = [(whole[:length], "x.npy") for length in range(0, len(whole), 7)] + [
        (whole[:-1], "takes 48 bytes, and the file has 47"),
        (whole + whole, "data after its array"),
        (whole.replace(b"(3, 2, 4), }" + b" " * 12, b"(3000000000000, 2, 4), }"), "is truncated"),
        (whole.replace(b"(3,", b"(-,"), "expected an extent"),
        (whole[:6] + b"\x02\x00\xff\xff\xff\xff", "header of 4294967295 bytes"),
        (whole[:6] + b"\x09" + whole[7:], "version 9"),
        (Path("x.npz").read_bytes(), "np.savez"),
    ]
    for contents, message in damaged:
        Path("x.npy").write_bytes(contents)
        assert message in copy(status=1)


@pytest.mark.parametrize(("dtype", "element"), [(">f2", "f16"), (">f4", "f32"), (">i8", "i64")])
def test_big_endian_npy(dtype: str, element: str) -> None:
    np.save("x.npy", X.astype(dtype))
    copy(element)
    np.testing.assert_array_equal(np.load("y.npy"), X)


def test_message_names_the_type_that_the_program_takes() -> None:
    np.save("x.npy", X.astype(np.float64))
    assert "'x' is i32, so save it with .astype(np.int32)" in copy("i32", status=1)
    np.save("a.npy", np.ones((4, 4)))
    assert "float64, which tlc does not read; 'a' is f16" in tlc("run", "gemm", "--in=a=a.npy", status=1)
    assert "'a' is bf16" in tlc("run", "gemm", "--in=a=a.npy", "-Ddtype=bf16", status=1)
    np.save("b.npy", np.ones((4, 4), np.float32))
    assert "'a' is f32" in tlc("run", "gemm", "--in=a=a.npy", "--in=b=b.npy", status=1)
    np.save("k.npy", np.ones((1, 8)))
    assert "'key_mask' is bool" in tlc("run", "attention", "--in=key_mask=k.npy", status=1)


def test_message_names_the_default_of_a_type_that_follows_the_input() -> None:
    Path("fill.cpp").write_text(
        USER_FILE.replace('k.output("y", f32,', 'k.inout("y", parameters.dtype("dtype", f32, "y"),')
    )
    np.save("y.npy", np.ones(4))
    message = tlc("run", "fill.cpp:fill_with", "--in=y=y.npy", status=1)
    assert "'y' is f32, so save it with .astype(np.float32)" in message


@pytest.mark.parametrize(
    ("dtype", "element"),
    [
        ("?", "i1"),
        ("u1", "ui8"),
        ("i2", "i16"),
        ("u4", "ui32"),
        ("i8", "i64"),
        ("f4", "f32"),
        ("f2", "f16"),
        (ml_dtypes.bfloat16, "bf16"),
    ],
)
@pytest.mark.parametrize("rows", [0, 3])
def test_safetensors_comes_back_bit_for_bit(dtype: Any, element: str, rows: int) -> None:
    x = (X[:rows] * 1.75).astype(dtype)
    save_file({"any name": x}, "x.safetensors")
    copy(element, "x.safetensors", "y.safetensors")
    (y,) = load_file("y.safetensors").values()
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize(
    ("dtype", "element"), [(ml_dtypes.float8_e4m3fn, "f8E4M3FN"), (ml_dtypes.float8_e5m2, "f8E5M2")]
)
def test_fp8_comes_back_bit_for_bit(dtype: Any, element: str) -> None:
    save_file({"y": (X * 1.75).astype(dtype)}, "x.safetensors")
    copy(element, "x.safetensors", "y.safetensors")
    written, read = (deserialize(Path(f"{name}.safetensors").read_bytes()) for name in "yx")  # type: ignore[no-untyped-call]
    assert written == read
    assert "name a .safetensors file" in copy(element, "x.safetensors", "y.npy", status=1)


def test_tensors_are_found_by_name_among_others_that_tlc_cannot_read() -> None:
    tensors: dict[str, Any] = {
        "x": X,
        "layer:0.é": X + 1,
        "wide": np.ones(3),
        "narrow": X.astype(ml_dtypes.float8_e4m3fn),
    }
    save_file(tensors, "all.safetensors", metadata={"format": "pt", "note": '"\n'})
    copy(source="all.safetensors")
    np.testing.assert_array_equal(np.load("y.npy"), X)
    copy(source="all.safetensors:layer:0.é", result='y.safetensors:a "key"')
    np.testing.assert_array_equal(load_file("y.safetensors")['a "key"'], X + 1)
    assert "'x' is e4m3[3, 2, 4]; expected f16" in copy(source="all.safetensors:narrow", status=1)
    refusal = copy(source="all.safetensors:wide", status=1)
    assert "holds float64, which tlc does not read; 'x' is f16" in refusal
    assert 'no tensor "z"; it has "wide"' in copy(source="all.safetensors:z", status=1)
    assert "after the colon" in copy(source="all.safetensors:", status=2)
    assert 'none named "a"' in tlc("run", "gemm", "--in=a=all.safetensors", status=1)


def test_format_follows_the_contents() -> None:
    save_file({"x": X}, "blob")
    copy(source="blob")
    np.testing.assert_array_equal(np.load("y.npy"), X)


def test_outputs_share_a_file() -> None:
    tlc(*ATTENTION, "--out=o=o.npy", "--out=lse=lse.npy")
    tlc(*ATTENTION, "--out=o=both.safetensors", "--out=lse=./both.safetensors")
    both = load_file("both.safetensors")
    assert sorted(both) == ["lse", "o"]
    for name, tensor in both.items():
        np.testing.assert_array_equal(tensor, np.load(f"{name}.npy"), strict=True)


def test_bf16_product_of_pytorch_tensors() -> None:
    torch = pytest.importorskip("torch")
    files = pytest.importorskip("safetensors.torch")
    a, b = (torch.randint(-3, 4, shape).to(torch.bfloat16) for shape in [(37, 20), (20, 21)])
    files.save_file({"a": a, "b": b, "fp8": a.to(torch.float8_e5m2)}, "in.safetensors", {"format": "pt"})
    tlc("run", "gemm", "--in=a=in.safetensors", "--in=b=in.safetensors", "--out=c=c.safetensors")
    assert torch.equal(files.load_file("c.safetensors")["c"], a @ b)
    assert "not e5m2" in tlc("run", "gemm", "--in=a=in.safetensors:fp8", status=1)
    torch.save(a, "a.pt")
    assert "torch.save" in tlc("run", "gemm", "--in=a=a.pt", status=1)


def test_damaged_safetensors() -> None:
    save_file({"x": X}, "x.safetensors")
    whole = Path("x.safetensors").read_bytes()
    entry = {"dtype": "F16", "shape": [3, 2, 4], "data_offsets": [0, 48]}
    changes: list[tuple[dict[str, Any], str]] = [
        ({"dtype": 1}, "no dtype"),
        ({"dtype": "F4"}, 'type "F4"'),
        ({"shape": [3, -2, -4]}, "whole numbers as its shape"),
        ({"shape": [2**40, 2**24, 24]}, "does not match its 48 bytes"),
        ({"shape": [1] * 8 + [24]}, "9 dimensions"),
        ({"data_offsets": [48, 0]}, "a start and an end"),
        ({"data_offsets": [0, 2**64 - 1]}, "whole numbers as its data_offsets"),
    ]
    damaged = [
        *((whole[:length], "x.safetensors") for length in range(0, len(whole), 11)),
        *((with_header({"x": entry | change}, X.tobytes()), message) for change, message in changes),
        (whole[:-1], "is truncated"),
        (whole + b"0", "data after its tensors"),
        (with_header({"x": entry, "y": entry}, X.tobytes()), "does not start where"),
        (with_header({"x": entry, "__metadata__": {"a": 1}}, X.tobytes()), "map of strings"),
        (with_header({}), "holds no tensor"),
        (with_header(b"{nonsense"), "not JSON"),
        (with_header(b'{"x":' + b"[" * 100000 + b"]" * 100000 + b"}"), "no dtype"),
        ((2**40).to_bytes(8, "little") + b"{", "the limit is 16 MiB"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
    ]
    for contents, message in damaged:
        Path("x.safetensors").write_bytes(contents)
        assert message in copy(source="x.safetensors", status=1)
    assert not Path("y.npy").exists()


def test_one_tensor_of_a_huge_file() -> None:
    huge = 2**37
    header = {
        "big": {"dtype": "F16", "shape": [huge // 16, 2, 4], "data_offsets": [0, huge]},
        "x": {"dtype": "F16", "shape": [3, 2, 4], "data_offsets": [huge, huge + 48]},
    }
    with open("x.safetensors", "wb") as file:
        file.write(with_header(header))
        file.seek(huge, os.SEEK_CUR)
        file.write(X.tobytes())
    copy(source="x.safetensors")
    np.testing.assert_array_equal(np.load("y.npy"), X)
    assert "the limit is 64 GiB" in copy(source="x.safetensors:big", status=1)
    os.remove("x.safetensors")


@pytest.mark.parametrize(
    ("o", "message"),
    [
        ("missing/o.npy", "cannot write missing/o.npy: No such file"),
        (".", "Is a directory"),
        ("o.pt", "saved as .npy or .safetensors"),
        ("./lse.npy", "only a .safetensors file holds several"),
        ("o.safetensors:__metadata__", "reserves the name"),
    ],
)
def test_output_that_cannot_be_written_is_refused_before_the_run(o: str, message: str) -> None:
    (line,) = tlc(*ATTENTION, "--out=lse=lse.npy", f"--out=o={o}", status=1).splitlines()
    assert message in line
    assert not os.listdir()


@pytest.mark.parametrize(("o", "message"), [("o.npy", "File too large"), ("/dev/full", "No space left")])
def test_failed_write_changes_no_output(o: str, message: str) -> None:
    Path("lse.npy").write_text("earlier")
    done = subprocess.run(
        [TLC, *ATTENTION, "--out=lse=lse.npy", f"--out=o={o}"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
    )
    assert done.returncode == 1
    assert f"cannot write {o}: {message}" in done.stderr
    assert os.listdir() == ["lse.npy"]
    assert Path("lse.npy").read_text() == "earlier"


def test_output_never_drops_tensors_from_a_collection() -> None:
    save_file({"x": X, "other": X}, "all.safetensors")
    np.save("x.npy", X)
    before = Path("all.safetensors").read_bytes()
    assert "would lose" in copy(source="all.safetensors", result="./all.safetensors", status=1)
    assert 'would lose its tensor "other"' in copy(result="all.safetensors:x", status=1)
    assert Path("all.safetensors").read_bytes() == before


def test_replaced_file_keeps_its_link_and_permissions() -> None:
    np.save("x.npy", X)
    Path("private.npy").touch(mode=0o600)
    Path("y.npy").symlink_to("private.npy")
    copy()
    np.testing.assert_array_equal(np.load("private.npy"), X)
    assert stat.S_IMODE(os.stat("private.npy").st_mode) == 0o600
