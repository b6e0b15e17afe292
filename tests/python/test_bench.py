"""The parts of the benchmark that need neither a GPU nor PyTorch."""

import json
import os
import re
import signal
import time
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from xml.etree import ElementTree

import publish
import pytest
import report
import rows
import supervisor
import tlc

ROWS = list(rows.all_rows())


def test_every_row_fits_its_program() -> None:
    assert len({row.name for row in ROWS}) == len(ROWS)
    assert sum(row.name.startswith("attention/") for row in ROWS) == 36
    for row in ROWS:
        program = tlc.load(row.source(), row.parameters, inputs=row.inputs)
        counted = program.flops(**row.inputs)
        if counted is None:
            assert row.inputs.keys() & {"cu_seqlens_q", "lengths", "key_lengths", "counts", "doc"}, row.name
            continue
        # Whole tiles add work at ragged edges and on a causal diagonal.
        assert row.flops <= counted
        is_loose = row.name.startswith(("skinny/", "layers/", "gradients/", "f32/attention_backward"))
        is_loose |= row.name.startswith(("cross/", "heads_of_"))
        assert is_loose or not row.flops or counted <= 1.25 * row.flops, row.name


def unreliable(given: list[rows.Row], settings: report.Settings, precompile: bool, pipe: Connection) -> None:
    if precompile:
        os.kill(os.getpid(), signal.SIGKILL)
    pipe.send(None)
    for row in given:
        if row == ROWS[1]:
            os._exit(3)
        if row == ROWS[2]:
            time.sleep(60)
        pipe.send(report.Result(row, problem="illegal address" if row == ROWS[3] else ""))


def test_a_row_that_dies_or_hangs_does_not_stop_the_others() -> None:
    results = list(supervisor.run(ROWS[:5], report.Settings([], 1, 2, False), unreliable))
    assert [result.row for result in results] == ROWS[:5]
    problems = [result.problem for result in results]
    assert problems == ["", "exit status 3", "no result in 2 s", "illegal address", ""]


def test_table_marks_what_falls_short() -> None:
    slow = report.Entry("default", ms=0.4, ratio=0.5, serialized_wgmma=True)
    wrong = report.Entry("block_m=64", problem="3 elements are wrong")
    result = report.Result(ROWS[0], "H100", entries=[slow, wrong], peer=report.Entry("cuBLAS", ms=0.2))
    first, second = report.table_lines(result).splitlines()
    assert "343.6 TF/s" in first
    assert first.endswith("under floor; wgmma serialised")
    assert second.endswith("FAILED: 3 elements are wrong")
    assert report.summary([result]) == "1 rows, 1 failed, 1 under their floor; H100"


def test_results_become_a_table_and_a_chart(tmp_path: Path) -> None:
    def timed(row: rows.Row, ratio: float) -> report.Result:
        entry, peer = report.Entry("default", ms=0.4, ratio=ratio), report.Entry(row.peer, ms=0.4 * ratio)
        return report.Result(row, "H100 <PCIe>", entries=[entry], peer=peer)

    runs = {
        tmp_path / "first.json": [
            timed(ROWS[0], 1),
            timed(ROWS[1], 2),
            report.Result(ROWS[2], skipped="a|b"),
        ],
        tmp_path / "second.json": [timed(ROWS[0], 0.5)],
    }
    for path, results in runs.items():
        path.write_text(json.dumps([asdict(result) for result in results]))
    results = publish.read(list(runs))
    slow, _, skipped = publish.table(results).splitlines()[2:5]
    assert slow == f"| {ROWS[0].name} | 0.4000 | 343.6 TF/s | cuBLAS | 0.2000 | 0.50 | 0.85 | under floor |"
    assert skipped.endswith(r"| skipped: a\|b |")
    bars = [
        part.attrib["d"]
        for part in ElementTree.fromstring(publish.chart(results))
        if "stroke-width" in part.attrib
    ]
    assert bars == ["M440.0 43.5H250.0", "M440.0 58.5H630.0"]
    path.write_text("[{}]")
    with pytest.raises(SystemExit, match="does not hold results"):
        publish.read([path])


def test_no_row_spills_or_serialises_its_products() -> None:
    """A small change to the generated code can cause either, and otherwise only a GPU would show it."""
    pattern = re.compile(r"^core/|-bf16-d\d+-1k|8192x4096x1024|^skinny/.*(x4096x4096|4097)|^variations/")
    chosen = [row for row in ROWS if pattern.search(row.name) or row.module != "operators"]
    # The backward pass is slow to compile, and does spill with dropout or packed sequences.
    chosen = [
        row for row in chosen if not re.search(r"^gradients/(?!grouped|bias)|^backward/.*16k", row.name)
    ]
    assert len(chosen) > 20
    # These are faster with a few spills than with the fewer or smaller blocks that would avoid them.
    worth_it = {"examples/top_k": 96, "sm_80/attention": 192, "backward/attention": 48, "gradients/bias": 8}
    worth_it |= {"bandwidth/layer_norm": 8, "bandwidth/group_norm": 8, "norm_gradients/rms_norm_backward": 16}
    worth_it |= {"drafts/fp8_attention": 32, "cross/backward": 40}
    # These must not get worse.
    worth_it |= {"f32/attention_backward": 512}
    worth_it |= {"drafts/top_p_sorted": 80}
    for row in chosen:
        program = tlc.load(row.source(), row.parameters, inputs=row.inputs, arch=row.arch, tuned=False)
        for kernel in program.kernels(**row.inputs):
            assert kernel.spill_store_bytes <= worth_it.get(row.name.split("-")[0], 0), row.name
            assert not kernel.serialized_wgmma, row.name
