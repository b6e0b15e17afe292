"""Bundles, their C headers, PTX with its plan, and the launcher library."""

import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

from tests.tools.command import COPY, ROOT, TLC, tlc

LIBRARIES = TLC.parents[1] / "lib"

# Every name is a keyword, a macro, or an attempt to leave a comment or a string.
AWKWARD = r"""tl.program "9 */ x??/\0A#error\\" version 1 {
  %n = tl.size "int"
  %a = tl.scalar "a-b" {fallback = 1.5 : f32} : f32
  %b = tl.scalar "a+b" : i32
  %y = tl.tensor output "\22);\0A\C3\A9\\" [%n] : !tl.buffer<?xf32, global>
  tl.kernel grid [%n] {
  ^bb0(%i: i64):
    tl.store %a, %y[%i] : !tl.buffer<?xf32, global>
  }
}
"""

CALLER = """#include <stdio.h>
#include "awkward.h"
int main(void) {
  static float y[4];
  tlc_program* program;
  if (mine_load(&program) || mine_launch(program, y, 4, 2.5, 7, 0, 0, 0)) return puts(tlc_last_error());
  mine_launch(program, y, 4, 2.5, (int64_t)1 << 40, 0, 0, 0);
  puts(tlc_last_error());
  tlc_free(program);
  return 0;
}
"""


def output(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sections(path: str) -> list[bytes]:
    """Reads a bundle as docs/bundles.md describes it."""
    contents = Path(path).read_bytes()
    magic, version, checksum, count = struct.unpack_from("<8sIIQ", contents)
    assert (magic, version, checksum) == (b"TLCBUNDL", 1, zlib.crc32(contents[16:]))
    found, rest = [], contents[24:]
    for _ in range(count):
        (size,) = struct.unpack_from("<Q", rest)
        found.append(rest[8 : 8 + size])
        rest = rest[8 + size :]
    assert not rest
    return found


def test_a_bundle_has_a_variant_for_each_step_of_its_coverage() -> None:
    def assumptions(*options: str) -> list[tuple[bool, int, int]]:
        tlc("compile", "gemm", "-Dblock_m=64", "-Dblock_n=64", "--emit", "bundle", "-o", "g.tlcb", *options)
        signature, *variants = sections("g.tlcb")
        assert json.loads(signature)["name"] == "gemm"
        assert all(cubin.startswith(b"\x7fELF") for cubin in variants[1::2])
        plans = [json.loads(plan) for plan in variants[::2]]
        facts = [plan["assumptions"][0]["facts"] for plan in plans]
        return [(p["wide"], f["contiguous_dim"], f["alignment"]) for p, f in zip(plans, facts, strict=True)]

    assert assumptions("--arch", "sm_90a,sm_90a") == [(False, 1, 16), (False, 1, 2), (True, -1, 2)]
    assert assumptions("--cover", "exact", "-DK=20", "-Dpad=false") == [(False, 1, 8)]


def test_remarks_on_fallback_code_say_so() -> None:
    line = [
        "compile",
        "gemm",
        "-Dblock_m=64",
        "-Dblock_n=64",
        "--emit",
        "bundle",
        "-o",
        "g.tlcb",
        "--remarks",
    ]
    assert "in the code for" not in tlc(*line, "--cover", "exact")
    assert "(in the code for sizes that misalign rows)" in tlc(*line, "--cover", "sizes")


def test_a_bundle_can_have_the_code_of_each_length() -> None:
    def variants(cover: str) -> int:
        tlc("compile", "retention", "--emit", "bundle", "--cover", cover, "-o", "r.tlcb")
        return Path("r.tlcb").read_bytes().count(b'"assumptions"')

    assert (variants("exact"), variants("lengths"), variants("sizes")) == (1, 4, 4)


def test_ptx_ends_with_its_plan() -> None:
    Path("copy.mlir").write_text(COPY.replace("TYPE", "f16"))
    code, plan = tlc("compile", "copy.mlir").split("\n// tlc plan: ")
    assert plan == tlc("compile", "copy.mlir", "--emit", "plan")
    (kernel,) = json.loads(plan)["kernels"]
    assert f".entry {kernel['name']}(" in code
    assert code.count(".param .") == len(kernel["arguments"])


def test_options_that_do_not_apply_are_refused() -> None:
    assert "--emit bundle" in tlc("compile", "gemm", "--arch", "sm_90a", "--arch", "sm_90a", status=2)
    assert "--emit bundle" in tlc("compile", "gemm", "--cover", "exact", status=2)
    assert "--emit header" in tlc("compile", "gemm", "--prefix", "g", status=2)
    Path("copy.mlir").write_text(COPY.replace("TYPE", "f16"))
    assert "C identifier" in tlc("compile", "copy.mlir", "--emit", "header", "--prefix", "a;b", status=2)


@pytest.mark.usefixtures("on_fake_driver")
def test_a_header_keeps_names_as_text() -> None:
    Path("awkward.mlir").write_text(AWKWARD)
    assert "int program_9_" in tlc("compile", "awkward.mlir", "--emit", "header", "--cover", "exact")
    tlc("compile", "awkward.mlir", "--emit", "header", "--prefix", "mine", "-o", "awkward.h")
    Path("caller.c").write_text(CALLER)
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{ROOT}/runtime/include", "caller.c"]
    output("c++", "-xc++", "-fsyntax-only", *strict)
    library = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES},--allow-shlib-undefined", "-ltlc_launcher"]
    output("cc", "-std=c99", *strict, *library)
    assert "scalar 'a+b' is 1099511627776, which is not a value of type i32" in output("./a.out")


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizers enlarge the library")
def test_the_launcher_is_small_and_has_no_compiler() -> None:
    launcher = LIBRARIES / "libtlc_launcher.so"
    output("strip", "--strip-debug", launcher, "-o", "launcher.so")
    assert Path("launcher.so").stat().st_size < 1_000_000
    needs = output("readelf", "--dynamic", launcher)
    assert "libstdc++" in needs
    assert not any(name in needs for name in ("libnvrtc", "libcuda", "LLVM", "MLIR", "libtlc.so"))
    symbols = output("nm", "--demangle", launcher)
    assert " T tlc_launch\n" in symbols
    assert not any(name in symbols for name in ("mlir::", "llvm::", "nvrtc"))
