"""Checks that each folder includes only from itself and from those above it in docs/architecture.md."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#?include "([^"]+)"')


def listed_folders(manual: str) -> list[Path]:
    """The first column of the table of folders. A name without a slash lies beside the one before it."""
    table = manual.partition("\n## Folders\n")[2].partition("\n## ")[0]
    folders: list[Path] = []
    for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE):
        first, *others = map(Path, re.findall(r"`(.*?)`", cell))
        folders += [first, *(first.parent / other for other in others)]
    return folders


def violations(root: Path, files: list[Path], folders: list[Path]) -> Iterator[str]:
    def layer(file: Path) -> Path | None:
        return next((folder for folder in (file, *file.parents) if folder in folders), None)

    for file in files:
        own = layer(file)
        if own is None:
            yield f"{file}: its folder is not in docs/architecture.md"
            continue
        for number, line in enumerate((root / file).read_text().splitlines(), start=1):
            included = INCLUDE.match(line)
            other = layer(Path(included[1])) if included else None
            if other is not None and folders.index(other) > folders.index(own):
                yield f"{file}:{number}: {own} includes from {other}, which comes after it"


def main() -> int:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.h", "*.td"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    folders = listed_folders((ROOT / "docs/architecture.md").read_text())
    found = list(violations(ROOT, list(map(Path, names)), folders))
    for violation in found:
        print(violation)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
