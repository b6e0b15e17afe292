"""`tlc profile`, the page's view of a profile, and what NVIDIA's tools see of a launch."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from tests.tools.command import ROOT, TLC, tlc
from tests.tools.test_cli import has_gpu
from tests.tools.test_explain import MARKUP, in_browser, line_of

SILU = "docs/examples/slow_silu.cpp"
COUNTED = ROOT / "tests/tools/counted.cpp"
GEMM = ["gemm", "-DM=1024", "-DN=1024", "-DK=512"]

# Reads a tenth of x, and all of w for each grid point.
PARTS = """tl.program "parts" version 1 {
  %x = tl.tensor input "x" [] : !tl.buffer<100x8x32xf32, global>
  %w = tl.tensor input "w" [] : !tl.buffer<32xf32, global>
  %y = tl.tensor output "y" [] : !tl.buffer<10x8x32xf32, global>
  %c10 = arith.constant 10 : i64
  tl.kernel grid [%c10] {
  ^bb0(%m: i64):
    tl.parallel [8, 32] {
    ^bb0(%i: i64, %j: i64):
      %value = tl.load %x[%m, %i, %j] : !tl.buffer<100x8x32xf32, global>
      %weight = tl.load %w[%j] : !tl.buffer<32xf32, global>
      %product = arith.mulf %value, %weight : f32
      tl.store %product, %y[%m, %i, %j] : !tl.buffer<10x8x32xf32, global>
    }
  }
}
"""

# Takes the place of a tool such as Nsight Systems, which NVTX loads by this function.
NVTX_TOOL = """#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
static nvtxDomainHandle_t create(const char* name) { return (nvtxDomainHandle_t)name; }
static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  return printf("<%s@%s>", (const char*)domain, range->message.ascii);
}
static int pop(nvtxDomainHandle_t domain) { return printf("</%s>", (const char*)domain); }
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
  NvtxFunctionTable table;
  unsigned size;
  ((const NvtxExportTableCallbacks*)tables(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
"""

on_fake_driver = pytest.mark.usefixtures("on_fake_driver")


def profile(*words: str | Path) -> Any:
    return json.JSONDecoder().raw_decode(tlc("profile", *words, "--json"))[0]


@on_fake_driver
def test_counts_roofline_and_waves() -> None:
    found = profile(
        "gemm", "-DM=4096", "-DN=2048", "-DK=64", "-Dblock_m=128", "-Dblock_n=256", "-Dblock_k=64"
    )
    assert found["flops"] == 2 * 4096 * 2048 * 64
    assert found["bytes"] == 2 * (4096 * 64 + 64 * 2048 + 4096 * 2048)
    assert found["requested_bytes"] == 256 * 2 * (128 * 64 + 64 * 256 + 128 * 256)
    assert found["peak_tflops"] == pytest.approx(132 * 4096 * 1.98e-3)
    assert found["peak_gigabytes_per_second"] == pytest.approx(3352.32)
    assert found["roofline_share"] == pytest.approx(found["bytes"] / 1e6 / 3352.32)
    (kernel,) = found["kernels"]
    assert (kernel["grid_points"], kernel["occupancy"]) == (256, kernel["threads"] / 2048)
    assert kernel["waves"] == pytest.approx(256 / 132)
    assert tlc("profile", *GEMM, "--warm").splitlines()[-1] == profile(*GEMM)["verdict"]


@on_fake_driver
def test_only_the_elements_that_are_named_count() -> None:
    Path("parts.mlir").write_text(PARTS)
    found = profile("parts.mlir")
    assert found["bytes"] == 4 * (2 * 10 * 8 * 32 + 32)
    assert found["requested_bytes"] == 4 * (2 * 10 * 8 * 32 + 10 * 32)
    assert "products  none" in tlc("profile", "parts.mlir")


@on_fake_driver
@pytest.mark.parametrize(
    ("factors", "rate"), [("bf16", 1), ("e4m3", 2), ("i8", 2), ("tf32", 1 / 2), ("f32", 1 / 6)]
)
def test_the_peak_is_that_of_the_factors(factors: str, rate: float) -> None:
    options = ["-Dtf32=true"] if factors == "tf32" else [f"-Dtype={factors}"]
    found = profile(f"{COUNTED}:product", *options)
    assert found["flops"] == 2 * 64**3
    assert found["peak_tflops"] == pytest.approx(132 * 4096 * 1.98e-3 * rate)
    said = f"64 x 64 x 64 in {'bf16' if factors == 'f32' else factors}"
    assert said in tlc("explain", f"{COUNTED}:product", *options)


@on_fake_driver
def test_atomics_and_while_loops() -> None:
    found = profile(f"{COUNTED}:updates", "--timeline")
    assert found["requested_bytes"] == 4 * 10 * (128 + 2 * 128 + 128 + 2 * 128)
    assert found["bytes"] == 4 * (10 * 128 + 2 * 1000 + 2 * 128)
    summary = tlc("explain", f"{COUNTED}:updates")
    assert "atomic add on counts" in summary
    assert "32-way bank conflict in cells (atom.shared" in summary
    for program in ["search", "search_in_parallel"]:
        found = profile(f"{COUNTED}:{program}", "--timeline")
        assert (found["requested_bytes"], found["flops"]) == (None, 0)


@on_fake_driver
def test_another_target() -> None:
    found = profile(*GEMM, "--arch", "sm_80", "--timeline")
    assert {site["role"] for site in found["timeline"]["sites"]} == {"consumer"}
    Path("profile.json").write_text(json.dumps(found))
    assert "for sm_80" in tlc("explain", *GEMM, "--profile", "profile.json")
    assert "sm_80, not sm_89" in tlc("explain", *GEMM, "--profile", "profile.json", "--arch=sm_89", status=1)
    assert "target: sm_90a, was sm_80" in tlc("profile", *GEMM, "--compare", "profile.json")


@on_fake_driver
def test_sweep_goes_on_after_a_value_that_fails() -> None:
    points = profile(*GEMM[:3], "--sweep", "K=128,-1,256")["points"]
    assert [point["profile"]["flops"] for point in points[::2]] == [2 * 2**20 * 128, 2 * 2**20 * 256]
    assert "'K'" in points[1]["error"]
    table = tlc("profile", *GEMM, "--sweep", "num_stages=2,200")
    assert re.search(r"^  200 .*error", table, re.MULTILINE)
    assert "The best is num_stages=2." in table
    tlc("profile", *GEMM, "--sweep", "num_stages=200", status=1)


@on_fake_driver
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--sweep", "K"], "NAME=VALUE,VALUE"),
        (["--sweep", "block_m=64,,128"], "NAME=VALUE,VALUE"),
        (["--sweep", "K=1,2"], "both by -D and by --sweep"),
        (["--sweep", "nothing=1"], "has no such name"),
        (["--sweep", "group=" + ",".join(["1"] * 65)], "the limit is 64"),
        (["--sweep", "group=1", "--trace", "t.json"], "excludes"),
        (["--trace", "kernel.cpp"], "name a .json file"),
    ],
)
def test_wrong_command_lines(words: list[str], message: str) -> None:
    assert message in tlc("profile", *GEMM, *words, status=2)


@on_fake_driver
def test_comparison() -> None:
    earlier = profile(*GEMM) | {"median_ms": 3, "lower_quartile_ms": 2.9, "gpu": "Other"}
    Path("earlier.json").write_text(json.dumps(earlier))
    assert profile(*GEMM, "--compare", "earlier.json")["comparison"] == {
        "earlier_ms": 3,
        "speedup": 3,
        "significant": True,
        "differences": ["GPU: Fake, was Other"],
    }
    assert "3.00 times as fast" in tlc("profile", *GEMM, "--compare", "earlier.json")
    for text, reason in [
        ("", "unexpected end"),
        ("[" * 10**6, "nested too deeply"),
        (json.dumps(earlier | {"version": 2}), "another version"),
        (json.dumps(earlier | {"kernels": 3}), "type"),
        (json.dumps(earlier | {"median_ms": 0}), "do not fit together"),
    ]:
        Path("earlier.json").write_text(text)
        assert re.search(
            f"earlier.json is not .*{reason}", tlc("profile", *GEMM, "--compare", "earlier.json", status=1)
        )


@on_fake_driver
@pytest.mark.parametrize("words", [["attention", "-DB=1", "-DH=1"], ["retention", "-DH=1"], GEMM])
def test_clock_reads_neither_spill_nor_serialise(words: list[str]) -> None:
    found = profile(*words, "--trace", "trace.json")
    assert found["timeline"]["warnings"] == []
    assert not any(kernel["serialized_wgmma"] or kernel["spill_store_bytes"] for kernel in found["kernels"])
    assert {"load", "result", "slot"} <= {site["activity"] for site in found["timeline"]["sites"]}
    assert "traceEvents" in json.loads(Path("trace.json").read_text())


@on_fake_driver
def test_page_shows_a_profile() -> None:
    """The figures are a GPU's, from a stored profile, and only the fingerprint is today's."""
    stored = json.loads((ROOT / "tests/profile/version_1.json").read_text())
    stored["fingerprint"] = profile(ROOT / SILU, "-DM=128", "-DN=128")["fingerprint"]
    stored["gpu"] = MARKUP
    sites = stored["timeline"]["sites"]
    largest = max((site for site in sites if site["role"] == "consumer"), key=lambda site: site["share"])
    largest["text"] = MARKUP
    Path("profile.json").write_text(json.dumps(stored))
    assert "other code" in tlc("explain", ROOT / SILU, "-Dstages=2", "--profile", "profile.json", status=1)
    assert "Late loads bound" in tlc("explain", ROOT / SILU, "--profile", "profile.json", "-o", "page.html")
    page = in_browser("""
      const bars = () => all("#timeline .span").length;
      const first = bars();
      all("#timeline button").find((button) => button.textContent === "Zoom out").click();
      const row = all("#timeline tr")[1];
      row.querySelector("a").click();
      const dot = document.querySelector("#time circle");
      const roof = document.querySelector("#time polyline").points[2];
      return {
        bars: [first, bars()], lanes: texts("#timeline .lane > .heading"), row: texts("td", row),
        selected: texts("#source .selected span"), time: texts("#time")[0], markup: all("img").length,
        below: dot.cy.baseVal.value > roof.y };""")
    assert 0 < page["bars"][0] < page["bars"][1]
    assert page["lanes"] == ["consumer warpgroup 0", "consumer warpgroup 1", "tensor cores", "producer"]
    assert page["row"][1:3] == [f"{share:.1%}" for share in largest["shares"]]
    assert (page["row"][5], page["markup"], page["below"]) == (MARKUP, 0, True)
    assert page["selected"][-1] == str(largest["line"])
    assert page["selected"][0] == f"{largest['share']:.0%}"
    assert MARKUP in page["time"]
    assert f"{stored['roofline_share']:.0%} of the roof" in page["time"]


@on_fake_driver
def test_a_launch_is_an_nvtx_range() -> None:
    Path("tool.cpp").write_text(NVTX_TOOL)
    include = f"-I{os.environ['TLC_NVTX_INCLUDE_DIR']}"
    subprocess.run(["c++", "-shared", "-fPIC", include, "tool.cpp", "-o", "tool.so"], check=True)

    def ranges(*words: str) -> list[str]:
        output = tlc(*words, *GEMM, NVTX_INJECTION64_PATH=str(Path("tool.so").absolute()))
        return re.findall("<tlc@.*?</tlc>", output)

    assert ranges("run") == ["<tlc@gemm></tlc>"]
    # One to start with, three to warm up, and the timed ones; then the same with clock reads.
    assert len(ranges("profile", "--repeats=5")) == 1 + 3 + 5
    assert len(ranges("profile", "--repeats=5", "--warm")) == 1 + 3 + 2 * 5
    assert len(ranges("profile", "--repeats=5", "--timeline")) == 1 + 2 * (3 + 5)


def under(tool: str, *words: str | Path) -> str:
    if not has_gpu() or not shutil.which(tool):
        pytest.skip(f"this needs a GPU and {tool}")
    done = subprocess.run([tool, *words], capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


def test_compute_sanitizer_names_the_line() -> None:
    file = "tests/tools/unwritten.cpp"
    report = under("compute-sanitizer", "--tool", "initcheck", TLC, "run", ROOT / file)
    assert f"unwritten.cpp:{line_of(file, 'the fault')}" in report


def test_nsight_compute_finds_the_range_and_the_line() -> None:
    options = [
        "--clock-control",
        "none",
        "--section",
        "SourceCounters",
        "--import-source",
        "yes",
        "-o",
        "report",
    ]
    log = under(
        "ncu", *options, "--nvtx", "--nvtx-include", "tlc@slow_silu/", TLC, "run", ROOT / SILU, "-DM=1024"
    )
    if "ERR_NVGPUCTRPERM" in log:
        pytest.skip("this user may not read the GPU's counters")
    source = under("ncu", "-i", "report.ncu-rep", "--page", "source", "--print-source", "cuda,sass", "--csv")
    assert re.search(rf'^"{line_of(SILU, "use_sigmoid ?")}",".*use_sigmoid \?', source, re.MULTILINE), log
