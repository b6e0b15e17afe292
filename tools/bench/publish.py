"""Turns the benchmark's JSON into a Markdown table and a chart: python3 tools/bench/publish.py FILE..."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path

import report
from report import Entry, Result
from rows import Row

# Of the chart, in pixels.
LABELS, PLOT, VALUES, LINE, MARGIN = 250, 380, 130, 15, 36
# Ratios are drawn on a logarithmic axis, as bars from 1, with these ticks.
TICKS = (0.125, 0.25, 0.5, 0.7, 1, 1.4, 2, 4, 8)


def read(paths: list[Path]) -> list[Result]:
    """A row of a later file replaces the same row of an earlier one."""
    results = {}
    for path in paths:
        try:
            for record in json.loads(path.read_text()):
                parts = {
                    "row": Row(**record["row"]),
                    "entries": [Entry(**entry) for entry in record["entries"]],
                    "peer": record["peer"] and Entry(**record["peer"]),
                }
                results[record["row"]["name"]] = Result(**record | parts)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} does not hold results of `tools/bench --json`: {error}")
    return list(results.values())


def default_entry(result: Result) -> Entry:
    return result.entries[0] if result.entries else Entry(report.DEFAULT)


def table(results: list[Result]) -> str:
    lines = [
        "| Row | tlc, ms | Rate | Peer | Peer, ms | Ratio | Floor | Notes |",
        "|---|--:|--:|---|--:|--:|--:|---|",
    ]
    for result in results:
        row, entry = result.row, default_entry(result)
        cells = [
            row.name,
            report.cell(entry.ms, 0, ".4f"),
            report.rate(row, entry.ms),
            row.peer,
            report.cell(result.peer.ms if result.peer else None, 0, ".4f"),
            report.cell(entry.ratio, 0, ".2f"),
            report.cell(row.floor, 0, ".2f"),
            report.row_note(result) or report.notes(result, entry),
        ]
        lines.append("| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |")
    return "\n".join([*lines, "", *(f"- {line}" for line in report.summary(results).splitlines())])


def chart(results: list[Result]) -> str:
    bars = [(result, ratio) for result in results if (ratio := default_entry(result).ratio)]
    ends = [0.7, 1.4, *(ratio for _, ratio in bars), *(result.row.floor or 1 for result, _ in bars)]
    low, high = min(ends), max(ends)
    width, height = LABELS + PLOT + VALUES, 2 * MARGIN + LINE * len(bars)

    def x(ratio: float) -> float:
        return round(LABELS + PLOT * math.log(ratio / low) / math.log(high / low), 1)

    def text(left: float, base: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left}" y="{base}" text-anchor="{anchor}">{escape(words)}</text>'

    gpus = ", ".join(sorted({result.gpu for result, _ in bars}))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 18, f"The peer's time over tlc's on {gpus}; black marks are floors", "middle"),
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        colour = "#666" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} {MARGIN}V{height - MARGIN}" stroke="{colour}"/>')
        parts.append(text(x(tick), height - MARGIN + LINE, f"{tick:g}", "middle"))
    for index, (result, ratio) in enumerate(bars):
        top = MARGIN + LINE * index
        colour = "#d9730d" if result.under_floor(default_entry(result)) else "#2a6fb0"
        parts.append(text(LABELS - 8, top + 11, result.row.name, "end"))
        parts.append(f'<path d="M{x(1)} {top + LINE / 2}H{x(ratio)}" stroke="{colour}" stroke-width="10"/>')
        if result.row.floor:
            parts.append(f'<path d="M{x(result.row.floor)} {top + 1}v{LINE - 2}" stroke="black"/>')
        parts.append(text(LABELS + PLOT + 8, top + 11, f"{ratio:.2f} of {result.row.peer}"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="written by tools/bench --json")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write a chart of the ratios there")
    parser.add_argument("--rows", type=report.pattern, default="", metavar="REGEX", help="only these rows")
    options = parser.parse_args()
    results = [result for result in read(options.files) if options.rows.search(result.row.name)]
    if not results:
        parser.error("there is no row to show")
    for result in results:
        del result.entries[1:]
    print(table(results))
    if options.svg:
        try:
            options.svg.write_text(chart(results))
        except OSError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
