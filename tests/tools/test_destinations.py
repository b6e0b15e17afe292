"""No command replaces a file that it reads with something else, and standard output gets a clean file."""

import io
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from tests.tools.command import COPY, ROOT, TLC, USER_FILE, tlc

X = np.arange(24, dtype=np.float16).reshape(3, 2, 4)
RUN = ["run", "copy.mlir", "--device=ref"]


@pytest.fixture(autouse=True)
def program(in_scratch_folder: None) -> None:
    printing = '^bb0(%m: i64):\n    tl.print ["from the kernel\\n"]'
    Path("copy.mlir").write_text(COPY.replace("TYPE", "f16").replace("^bb0(%m: i64):", printing))
    np.save("x.npy", X)


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().iterdir()}


def refusal(*words: str, status: int = 2) -> str:
    before = contents()
    message = tlc(*words, status=status)
    assert contents() == before
    return message


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["compile", "copy.mlir", "-o", "{}"], "k.ptx"),
        (["explain", "copy.mlir", "-o", "{}"], "k.html"),
        (["explain", "copy.mlir"], "copy.explain.html"),
        (["profile", "copy.mlir", "--trace", "{}"], "k.json"),
        ([*RUN, "--out=y={}"], "k.npy"),
    ],
)
def test_source_is_not_replaced_through_a_link(
    words: list[str], name: str, link: Callable[..., None]
) -> None:
    link("copy.mlir", name)
    message = refusal(*(word.format(name) for word in words))
    assert f"{name} would replace copy.mlir, which is a source of the program" in message


@pytest.mark.parametrize("name", ["./k.cpp", "my $#header.h"])
def test_source_and_its_headers_are_not_replaced(name: str) -> None:
    Path("my $#header.h").write_text(USER_FILE)
    Path("k.cpp").write_text('#include "my $#header.h"\n')
    assert "a source of the program" in refusal("compile", "k.cpp:fill_with", "-o", name)


def test_other_files_that_are_read_are_not_replaced() -> None:
    shutil.copy("x.npy", "x")
    assert "which is an input" in refusal("explain", "copy.mlir", "--in=x=x", "-o", "x")
    assert "which is an input" in refusal("profile", "copy.mlir", "--in=x=x.npy", "--trace=x.npy")
    shutil.copy(ROOT / "tests/profile/version_1.json", "earlier")
    assert "is the profile" in refusal("profile", "copy.mlir", "--compare=earlier", "--trace=earlier")
    assert "is the profile" in refusal("explain", "copy.mlir", "--profile=earlier", "-o", "earlier")
    shutil.copy(ROOT / "tests/runtime/tune/version_1.json", "tuning.json")
    assert "is the tuning file" in refusal("compile", "copy.mlir", "-o", "tuning.json")


def test_input_is_updated_only_by_a_tensor_like_its_own() -> None:
    np.save("a.npy", np.full((2, 3), 2, np.float16))
    np.save("b.npy", np.ones((3, 3), np.float16))
    gemm = ["run", "gemm", "--device=ref", "--in=a=a.npy", "--in=b=b.npy"]
    os.link("b.npy", "linked.npy")
    for name in ("b.npy", "linked.npy"):
        assert "whose f16[3, 3] this would replace with f16[2, 3]" in refusal(
            *gemm, f"--out=c={name}", status=1
        )
    os.symlink("a.npy", "a.safetensors")
    assert "would lose its array" in refusal(*gemm, "--out=c=a.safetensors", status=1)
    tlc(*gemm, "--out=c=a.npy")
    np.testing.assert_array_equal(np.load("a.npy"), np.full((2, 3), 6))


@pytest.mark.parametrize("source", ["x.npy", "model.safetensors"])
def test_rewritten_file_keeps_its_metadata(source: str) -> None:
    save_file({"w": -X}, "model.safetensors", {"format": "pt", "step": "7"})
    tlc(*RUN, f"--in=x={source}", "--out=y=model.safetensors:w")
    with safe_open("model.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt", "step": "7"}
        np.testing.assert_array_equal(file.get_tensor("w"), X if source == "x.npy" else -X)


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_tensor_on_standard_output_is_a_clean_file(name: str) -> None:
    command = [str(TLC), *RUN, "--check", "--in=x=x.npy", f"--out=y={name}"]
    want = io.BytesIO()
    np.save(want, X)
    piped = subprocess.run(command, capture_output=True, check=True)
    assert piped.stdout == want.getvalue()
    assert piped.stderr.count(b"from the kernel") == 3
    assert b"check passed" in piped.stderr
    Path("log").write_bytes(b"earlier")
    with Path("log").open("ab") as log:
        subprocess.run(command, stdout=log, stderr=subprocess.DEVNULL, check=True)
    assert Path("log").read_bytes() == b"earlier" + want.getvalue()
    assert not Path("-").exists()


def test_tensor_is_not_written_to_a_terminal() -> None:
    reader, terminal = os.openpty()
    done = subprocess.run([str(TLC), *RUN, "--out=y=-"], stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(reader)
    os.close(terminal)
    assert done.returncode == 2
    assert "a tensor file is binary" in done.stderr


def test_page_on_standard_output_is_a_clean_file() -> None:
    tlc("explain", "copy.mlir", "-o", "page.html")
    done = subprocess.run([TLC, "explain", "copy.mlir", "-o", "-"], capture_output=True, check=True)
    assert done.stdout == Path("page.html").read_bytes()


def test_closed_standard_output_is_an_error() -> None:
    done = subprocess.run(
        [TLC, "compile", "copy.mlir"], stderr=subprocess.PIPE, preexec_fn=lambda: os.close(1)
    )
    assert done.returncode == 1
    assert b"cannot write to standard output" in done.stderr
