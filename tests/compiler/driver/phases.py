"""Runs every pass alone on a program in every phase: phases.py PROGRAM.mlir TESTS.

A pass must work in one phase, refuse the others by name, and have a test of its own below TESTS.
"""

import re
import subprocess
import sys
from pathlib import Path


def optimize(text: str, option: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["tlc-opt", option], input=text, capture_output=True, text=True, check=False)


def main(program: str, tests: str) -> None:
    written = Path(program).read_text()
    passes = set(re.findall(r"--tl-([a-z-]+) +- ", optimize("", "--help").stdout)) - {"compile", "emit-cuda"}
    tested = {file.stem.replace("_", "-") for file in Path(tests).glob("*/*")}
    assert passes <= tested, f"no test for {passes - tested}"

    by_phase = {"written": written}
    for name in sorted(passes - {"read-schedules", "fold-control"}):
        text = optimize(written, f"--tl-compile=until=tl-{name}").stdout
        phase = re.search(r"phase = #tl.phase<(\w+)>", text)
        by_phase.setdefault(phase[1] if phase else "lowered", text)
    for name in passes:
        runs = {phase: optimize(text, f"--tl-{name}") for phase, text in by_phase.items()}
        refused = {phase for phase, run in runs.items() if f"this one is in phase {phase}" in run.stderr}
        (needed,) = runs.keys() - refused
        assert runs[needed].returncode == 0, f"{name} in phase {needed}: {runs[needed].stderr}"
    print(f"{len(passes)} passes in {len(by_phase)} phases")


if __name__ == "__main__":
    main(*sys.argv[1:])
