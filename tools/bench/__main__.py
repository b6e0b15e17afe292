"""Checks tlc's kernels and times them beside their peers: python3 tools/bench [REGEX]."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import report
import rows
import supervisor


def variant(text: str) -> report.Variant:
    rows, _, settings = text.rpartition(":")
    pairs = [pair.partition("=") for pair in settings.split(",")]
    if not all(name and value for name, _, value in pairs):
        raise argparse.ArgumentTypeError("expected [REGEX:]NAME=VALUE,NAME=VALUE,...")
    return report.Variant(report.pattern(rows), {name: value for name, _, value in pairs})


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("regex", nargs="?", type=report.pattern, default="^core/", help="the rows to run (default: ^core/)")
    add("--list", action="store_true", help="name the rows and stop")
    add("--variant", type=variant, action="append", default=[], help="also time with [REGEX:]NAME=VALUE,...")
    add("--json", type=Path, metavar="FILE", help="write the results there too")
    add("--compile-only", action="store_true", help="show registers and spills; needs no GPU or PyTorch")
    add("--rounds", type=int, default=21, help="timed launches of each contender (default: 21)")
    add("--timeout", type=float, default=30, help="seconds after which a row counts as hung (default: 30)")
    add("--build", type=Path, default=Path(__file__).parents[2] / "build", help="the build folder")
    options = parser.parse_args()
    selected = [row for row in rows.all_rows() if options.regex.search(row.name)]
    if not selected:
        parser.error(f"no row matches '{options.regex.pattern}'; `--list .` names them all")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.list:
        print("\n".join(row.name for row in selected))
        return 0

    sys.path.insert(0, str(options.build / "lib"))
    settings = report.Settings(options.variant, options.rounds, options.timeout, options.compile_only)
    results: list[report.Result] = []
    print(report.HEADER, flush=True)
    for result in supervisor.run(selected, settings):
        results.append(result)
        print(report.table_lines(result), flush=True)
        if options.json:
            options.json.write_text(json.dumps([asdict(done) for done in results], indent=1) + "\n")
    print(report.summary(results))
    return 1 if any(result.failed() for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
