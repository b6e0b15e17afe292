"""The tlc command, as a user runs it."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.tools.command import COPY, ROOT, USER_FILE, tlc

# Changes nothing, and so is right even on a driver that runs nothing.
IDLE_FILE = """#include <tl/dsl.h>
using namespace tl;

Program idle(Parameters& parameters) {
  const int64_t rows = parameters.integer("rows", 32);
  parameters.candidates("rows", {64});
  Kernel k("idle");
  const Expr n = k.dims(Size{"n", 1000});
  auto x = k.inout("x", f32, {n});
  const Expr part = k.grid(ceildiv(n, rows));
  for (const Expr i : parallel(rows)) x(part * rows + i) *= 1;
  return k.finish();
}
TL_PROGRAM(idle, "leaves a vector as it is", idle);
"""


def has_gpu() -> bool:
    return " on gpu" in tlc("run", "gemm", "-DM=0", "-DN=0", "-DK=0")


def test_list() -> None:
    assert "retention_scheduled" in tlc("list")
    assert "2|e, required" in tlc("list", "merge_state")
    assert "f16[K, M]" in tlc("list", "gemm", "-D", "transpose_a=true")


@pytest.mark.parametrize(
    ("form", "mark"),
    [("tile", b"tl.gemm"), ("thread", b"thread.kernel"), ("cuda", b"__global__"), ("cubin", b"\x7fELF")],
)
def test_compile_writes_each_form(form: str, mark: bytes) -> None:
    tlc("compile", "gemm", "--emit", form, "-o", "out")
    assert mark in Path("out").read_bytes()


def test_compile_gives_ptx_and_reads_its_own_tile_ir() -> None:
    tlc("compile", "merge_state", "-D", "base=2", "--emit", "tile", "-o", "merge.mlir")
    assert ".target sm_90a" in tlc("compile", "merge.mlir")


def test_compile_takes_a_dash_for_standard_output() -> None:
    assert "tl.program" in tlc("compile", "gemm", "--emit", "tile", "-o", "-")
    assert not Path("-").exists()


def test_run_takes_sizes_and_types_from_its_inputs() -> None:
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(37, 50), (50, 21)])
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert "M = 37" in tlc("run", "--in", "a=a.npy", "gemm", "--in", "b=b.npy", "--out", "c=c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), a @ b)
    assert "'b' is f16[37, 50]" in tlc("run", "gemm", "--in", "a=a.npy", "--in", "b=a.npy", status=1)


def test_check_runs_compiled_code_at_practical_sizes() -> None:
    output = tlc("run", "gemm", "--check", "-D", "K=100")
    assert "K = 100" in output
    assert "cut down" in output
    assert " on ref" not in output
    assert "check passed" in output


def test_seed_decides_the_inputs() -> None:
    first, again, other = (tlc("run", "gemm", "-DM=8", "--device", "ref", "--seed", seed) for seed in "112")
    assert first == again != other


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("run", "PROGRAM is required"),
        ("run gem", "one of append_cache, attention, "),
        ("run gemm --fast", "--fast"),
        ("run gemm --device cpu", "gpu,ref,sim"),
        ("run gemm -D M", "expected NAME=VALUE"),
        ("run gemm -D M=1 -D M=2", "given twice"),
        ("run gemm -D M=4k", "expected an integer"),
        ("run gemm -D m=4", "sizes: M, N, K"),
        ("run gemm --out a=a.npy", "no such output; it has c"),
        ("run gemm --seed -1", "--seed"),
        ("tune gemm --arch sm_90a", "--dry-run"),
        ("compile gemm --emit sass", "sass"),
        ("compile gemm --arch sm_20", "sm_90a"),
    ],
)
def test_wrong_command_line(line: str, message: str) -> None:
    assert message in tlc(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run nothing.mlir", "No such file"),
        ("run nothing.cpp", "No such file"),
        ("run gemm --in a=.", "not a regular file"),
        ("run gemm -D M=-1", "not negative"),
        ("run gemm -D dtype=bf16 --out c=c.npy", ".npy has no type"),
        ("run gemm -DM=1000000000 -DK=1000000 --device ref", "no room"),
        ("compile gemm --emit tile -o missing/out", "cannot write missing/out"),
    ],
)
def test_fault(line: str, message: str) -> None:
    assert message in tlc(*line.split(), status=1)
    assert not os.listdir()


def test_without_a_gpu() -> None:
    if has_gpu():
        pytest.skip("there is a GPU")
    assert "on the CPU" in tlc("run", "gemm")
    assert len(tlc("run", "gemm", "--device", "gpu", status=1).splitlines()) == 1
    assert "needs a GPU" in tlc("profile", "gemm", status=1)
    (sentence,) = tlc("tune", "gemm", status=1).splitlines()
    assert "needs a GPU" in sentence


def test_profile_on_a_gpu() -> None:
    if not has_gpu():
        pytest.skip("there is no GPU")
    profile = json.loads(tlc("profile", "gemm", "--json"))
    assert profile["flops"] == 2 * 4096**3
    assert profile["bytes"] == 6 * 4096**2
    assert profile["median_ms"] > 0
    assert profile["kernels"][0]["registers"] > 0


@pytest.mark.usefixtures("on_fake_driver")
def test_profile_and_check_on_a_driver_that_runs_nothing() -> None:
    line = ["gemm", "-DM=1024", "-DN=1024", "-DK=512"]
    profile = json.loads(tlc("profile", *line, "--json"))
    assert profile["tflops"] == pytest.approx(2**30 / 1e9)
    assert profile["gigabytes_per_second"] == pytest.approx(2**22 / 1e6)
    assert profile["kernels"][0]["shared_bytes"] > 0
    assert "1.1 TFLOP/s" in tlc("profile", *line)
    assert "check FAILED" in tlc("run", "gemm", "--check", status=1)


def test_compile_shows_its_times() -> None:
    assert re.fullmatch(
        r"tile IR to CUDA C\+\+: [\d.]+ ms\nNVRTC: [\d.]+ ms\n",
        tlc("compile", "gemm", "--timing", "-o", "out"),
    )


def test_tune_dry_run() -> None:
    output = tlc(
        "tune", "gemm", "--dry-run", "-Dblock_n=256", "-Dblock_k=64", "-Dcluster=1", "-Dpersistence=off"
    )
    assert "block_m=128: kept" in output
    assert re.search("block_m=256: .*registers", output)
    assert not os.listdir()


def test_tune_on_a_gpu() -> None:
    if not has_gpu():
        pytest.skip("there is no GPU")
    line = ["merge_state", "-Dbase=2", "-DT=1000"]
    assert "0 failed" in tlc("tune", *line)
    assert "is tuned with" in tlc("run", *line, "--check")


@pytest.mark.usefixtures("on_fake_driver")
def test_tune_stores_a_winner_that_the_other_commands_use() -> None:
    Path("idle.cpp").write_text(IDLE_FILE)
    output = tlc("tune", "idle.cpp")
    assert "retiming 22/22" in output
    assert "winner: rows=32 (the default" in output
    stored = json.loads(Path("tuning.json").read_text())
    (result,) = stored["results"]
    assert [result[key] for key in ("program", "gpu", "arch")] == ["idle.cpp:idle", "Fake", "sm_90a"]
    result["winner"]["rows"] = "64"
    Path("tuning.json").write_text(json.dumps(stored))
    output = tlc("compile", "idle.cpp", "--emit", "tile")
    assert "idle is tuned with rows=64, from tuning.json" in output
    assert "tl.parallel [64]" in output


@pytest.mark.usefixtures("on_fake_driver")
def test_stored_winner_of_a_shipped_program() -> None:
    assert "the default (block_m=128) fails" in tlc(
        "tune", "gemm", "-DK=64", "-Dblock_n=64", "-Dblock_k=64", "-Dcluster=1", "-Dpersistence=off", status=1
    )
    shutil.copy(ROOT / "tests/runtime/tune/version_1.json", "tuning.json")
    line = ["gemm", "-DM=120", "-DN=128", "-DK=128"]
    assert "gemm is tuned with block_m=64" in tlc("run", *line)
    assert '"block_m": "64"' in tlc("profile", *line, "--json")
    for option in ["--untuned", "-Dblock_m=128", "-Ddtype=bf16"]:
        assert "tuned" not in tlc("compile", *line, option, "--emit", "tile")
    assert "tuned" not in tlc("run", *line, "--device", "ref")
    Path("tuning.json").write_text("{")
    assert "warning: gemm is not tuned, since tuning.json is damaged" in tlc("run", *line)
    assert "tuning.json is damaged" in tlc("tune", *line, status=1)


def test_users_file() -> None:
    name = "my $file;.cpp"
    Path(name).write_text(USER_FILE)
    tlc("run", f"{name}:gemm", "--device", "ref", "-D", "value=-inf", "--out", "y=y.npy")
    assert np.load("y.npy").tolist() == [-np.inf] * 4
    assert "fill_with, gemm" in tlc("run", name, status=2)
    failed = tlc("run", f"{name}:gemm", "-Dskip=1", "--device=ref", "--check", "--out", "y=y.npy", status=1)
    assert "1 of 4 elements differ" in failed
    assert np.load("y.npy").tolist() == [-np.inf] * 4


def test_users_file_with_a_fault() -> None:
    Path("empty.cpp").write_text("")
    assert "TL_PROGRAM" in tlc("list", "empty.cpp", status=1)
    assert "set CXX" in tlc("list", "empty.cpp", status=1, CXX="./no-such-compiler")
    Path("wrong.cpp").write_text("\nint x = y;")
    assert "wrong.cpp:2" in tlc("list", "wrong.cpp", status=1)


def test_mlir_saved_on_windows() -> None:
    Path("copy.mlir").write_text(COPY.replace("TYPE", "f32"), encoding="utf-8-sig", newline="\r\n")
    assert "f32[M, 2, 4]" in tlc("list", "copy.mlir")


def test_oversized_mlir() -> None:
    with open("huge.mlir", "wb") as file:
        file.truncate(2**34)
    assert "the limit is 8 MiB" in tlc("list", "huge.mlir", status=1)


def test_run_checks_another_target_on_the_simulator() -> None:
    sizes = ("-D", "M=20", "-D", "N=24", "-D", "K=100")
    assert "check passed" in tlc("run", "gemm", *sizes, "--arch", "sm_86", "--device", "sim", "--check")
    assert "sm_75" in tlc("run", "gemm", "--arch", "sm_75", status=2)
