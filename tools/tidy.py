"""Runs clang-tidy on the files of a finished build, but for those that have passed with the same content.

Usage: tidy.py BUILD [FILE]...
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tlc-tidy"


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.cache
def digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def project_includes(build: Path) -> dict[Path, list[Path]]:
    """The files of the project that each source reads, itself included, as ninja recorded them."""
    includes: dict[Path, list[Path]] = {}
    for record in output("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        paths = (Path(os.path.normpath(build / line.strip())) for line in record.splitlines()[1:])
        # The wrapper of the precompiled header holds only an absolute path.
        files = [path for path in paths if path.is_relative_to(ROOT) and "cmake_pch" not in path.name]
        includes.update({file: files for file in files if file.suffix in (".c", ".cpp")})
    return includes


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    chosen = {Path(name).resolve() for name in sys.argv[2:]}
    includes = project_includes(build)
    settings = output(TIDY, "--version").encode() + digest(ROOT / ".clang-tidy")
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    sources = chosen or {file for file in commands if file.is_relative_to(ROOT)}
    sources = {file for file in sources if not any(map(file.is_relative_to, (build, ROOT / ".deps")))}
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(source: Path) -> bool:
        command = commands[source].replace(str(ROOT), "").encode()
        mark = (
            PASSED / hashlib.sha256(b"".join([settings, command, *map(digest, includes[source])])).hexdigest()
        )
        if mark.exists():
            return True
        result = subprocess.run(
            [TIDY, "--quiet", "-p", build, source], capture_output=True, text=True, check=False
        )
        if result.returncode == 0:
            mark.touch()
        else:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, sorted(sources))).count(False)
    print(f"clang-tidy: {failures} of {len(sources)} files have findings")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
