"""What a run is asked for and what it finds, as records and as a table."""

import argparse
import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from rows import MEAN_FLOORS, MIXED_SUITES, Row

HEADER = (
    f"{'row':<42}{'ms':>9}{'rate':>12}  {'peer':<14}{'ms':>8}{'ratio':>7}{'floor':>6}"
    f"{'error':>9}{'regs':>5}{'spill':>6}  notes"
)
DEFAULT = "default"


@dataclass(frozen=True)
class Variant:
    rows: re.Pattern[str]
    parameters: dict[str, str]


@dataclass(frozen=True)
class Settings:
    variants: list[Variant]
    rounds: int
    timeout: float
    compile_only: bool

    def variants_of(self, row: Row) -> list[dict[str, str]]:
        """The parameters of each contender, the defaults first."""
        return [{}, *(variant.parameters for variant in self.variants if variant.rows.search(row.name))]


@dataclass
class Entry:
    """One contender on one row."""

    name: str
    problem: str = ""  # why it has no result, or a wrong one
    ms: float | None = None
    expected_ms: float | None = None  # by the cost model
    ratio: float | None = None  # the peer's time over this one
    error: float | None = None  # ||out - reference|| / ||reference||, of the worst output
    extra_bytes: int = 0  # of GPU memory, beyond inputs and outputs
    registers: int = 0
    spill_bytes: int = 0
    shared_bytes: int = 0
    serialized_wgmma: bool = False
    configuration: str = ""  # the fastest of those that a peer was tried in


@dataclass
class Result:
    row: Row
    gpu: str = ""
    problem: str = ""  # that stopped the whole row
    skipped: str = ""  # why the row was not run
    entries: list[Entry] = field(default_factory=list)
    peer: Entry | None = None

    def failed(self) -> bool:
        return bool(self.problem) or any(entry.problem for entry in self.entries)

    def under_floor(self, entry: Entry) -> bool:
        return entry.ratio is not None and self.row.floor is not None and entry.ratio < self.row.floor


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def variant_name(variant: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in variant.items()) or DEFAULT


def cell(value: float | None, width: int, style: str) -> str:
    return ("-" if value is None else format(value, style)).rjust(width)


def rate(row: Row, ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{row.flops / ms / 1e9:.1f} TF/s" if row.flops else f"{row.bytes / ms / 1e6:.0f} GB/s"


def row_note(result: Result) -> str:
    """Why the row has no figures at all."""
    if result.problem:
        return f"FAILED: {result.problem}"
    return f"skipped: {result.skipped}" if result.skipped else ""


def notes(result: Result, entry: Entry) -> str:
    found = [f"FAILED: {entry.problem}"] if entry.problem else []
    if result.under_floor(entry):
        found.append("under floor")
    if entry.serialized_wgmma:
        found.append("wgmma serialised")
    if result.peer and result.peer.problem:
        found.append(f"peer failed: {result.peer.problem}")
    elif result.peer and max(entry.extra_bytes, result.peer.extra_bytes) >= 2**26:
        found.append(f"extra memory {entry.extra_bytes >> 20} MiB, peer {result.peer.extra_bytes >> 20} MiB")
    if result.peer and result.peer.configuration:
        found.append(f"peer: {result.peer.configuration}")
    return "; ".join(found)


def table_lines(result: Result) -> str:
    row = result.row
    if note := row_note(result):
        return f"{row.name:<42}{note}"
    lines = []
    for entry in result.entries:
        label = row.name if entry.name == DEFAULT else f"  {entry.name}"
        lines.append(
            f"{label:<42}{cell(entry.ms, 9, '.4f')}{rate(row, entry.ms):>12}  {row.peer:<14}"
            f"{cell(result.peer.ms if result.peer else None, 8, '.4f')}{cell(entry.ratio, 7, '.3f')}"
            f"{cell(row.floor, 6, '.2f')}{cell(entry.error, 9, '.1e')}{entry.registers:>5}"
            f"{entry.spill_bytes:>6}  {notes(result, entry)}".rstrip()
        )
    return "\n".join(lines)


def summary(results: list[Result]) -> str:
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for result in results:
        for entry in result.entries:
            if entry.ratio is not None:
                ratios[result.row.name.split("/")[0], entry.name].append(entry.ratio)
    lines = [
        f"{suite}, {name}: geometric mean {geometric_mean(values):.3f} over {len(values)} rows, "
        f"least {min(values):.3f}" + (f" (floor {MEAN_FLOORS[suite]:.2f})" if suite in MEAN_FLOORS else "")
        for (suite, name), values in ratios.items()
        if len(values) > 1 and suite not in MIXED_SUITES
    ]
    defaults = [entry for result in results for entry in result.entries[:1]]
    misses = [abs(entry.expected_ms / entry.ms - 1) for entry in defaults if entry.ms and entry.expected_ms]
    if misses:
        lines.append(f"the expected time is {median(misses):.0%} off on the median row")
    failed = sum(result.failed() for result in results)
    slow = sum(result.under_floor(entry) for result in results for entry in result.entries[:1])
    gpu = next((result.gpu for result in results if result.gpu), "no GPU")
    return "\n".join([*lines, f"{len(results)} rows, {failed} failed, {slow} under their floor; {gpu}"])
