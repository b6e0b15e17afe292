"""Compiles every contender, in parallel, and then takes the rows in turn."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import tlc
from report import Entry, Result, Settings, variant_name
from rows import WRITTEN_PEERS, Row


@dataclass
class Contender:
    entry: Entry
    program: Any = None


def load(row: Row, variant: dict[str, str], programs: dict[str, Any]) -> Any:
    # Loading an example runs the C++ compiler, so it is done once.
    key = f"{row.name} {variant_name(variant)}"
    if key not in programs:
        program = tlc.load(
            row.source(), row.parameters | variant, inputs=row.inputs, arch=row.arch, tuned=False
        )
        # Rows that differ only in their sizes share their code.
        programs[key] = programs.setdefault(row.arch + program.emit("tile"), program)
    return programs[key]


def prepare(row: Row, variant: dict[str, str], programs: dict[str, Any]) -> Contender:
    entry = Entry(variant_name(variant))
    try:
        program = load(row, variant, programs)
        if not variant:
            entry.expected_ms = program.expected_ms(**row.inputs)
        for kernel in program.kernels(**row.inputs):
            entry.registers = max(entry.registers, kernel.registers)
            entry.shared_bytes = max(entry.shared_bytes, kernel.shared_bytes)
            entry.spill_bytes += kernel.spill_store_bytes
            entry.serialized_wgmma |= kernel.serialized_wgmma
    except tlc.Error as error:
        entry.problem = str(error)
        return Contender(entry)
    return Contender(entry, program)


def missing_peer(row: Row) -> str:
    try:
        if row.peer in WRITTEN_PEERS:
            import_module(WRITTEN_PEERS[row.peer])
    except (ImportError, OSError) as error:
        return f"{row.peer} cannot be imported ({error})"
    return ""


def run(rows: list[Row], settings: Settings, precompile: bool, pipe: Connection) -> None:
    programs: dict[str, Any] = {}
    # A thread may only be waiting for another's compilation of the same code, so there are spare ones.
    with ThreadPoolExecutor(4 * len(os.sched_getaffinity(0))) as pool:
        for row in rows if precompile else []:
            for variant in settings.variants_of(row):
                pool.submit(prepare, row, variant, programs)
        if not settings.compile_only:
            if problem := tlc.gpu_problem():
                pool.shutdown(cancel_futures=True)
                sys.exit(f"{problem}; --compile-only needs no GPU")
            import measure

            measure.warm_up()
    pipe.send(None)

    for row in rows:
        if not settings.compile_only and (reason := missing_peer(row)):
            pipe.send(Result(row, skipped=reason))
            continue
        contenders = [prepare(row, variant, programs) for variant in settings.variants_of(row)]
        result = Result(row, entries=[contender.entry for contender in contenders])
        runnable = [(contender.entry, contender.program) for contender in contenders if contender.program]
        if runnable and not settings.compile_only:
            try:
                measure.measure(result, runnable, settings.rounds)
            except RuntimeError as error:
                result.problem = measure.first_line(error)
        pipe.send(result)
        if result.problem:
            return
