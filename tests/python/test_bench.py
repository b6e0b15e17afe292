"""The parts of the benchmark that need neither a GPU nor PyTorch."""

import os
import signal
import time
from multiprocessing.connection import Connection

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
        # Whole tiles add work at ragged edges and on a causal diagonal.
        assert row.flops <= counted
        assert row.name.startswith("skinny/") or counted <= 1.25 * row.flops, row.name


def unreliable(todo: list[rows.Row], settings: report.Settings, precompile: bool, pipe: Connection) -> None:
    if precompile:
        os.kill(os.getpid(), signal.SIGKILL)
    pipe.send(None)
    for row in todo:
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
