"""Prints a template of this folder: expand.py TEMPLATE [BODIES.mlir] [NAME=value]...

A template gives its defaults as `// NAME=value`. With BODIES it is printed once for each part of that file,
which becomes its $BODY.
"""

import re
import sys
from pathlib import Path
from string import Template

SEPARATOR = "// -----\n"


def main(name: str, *arguments: str) -> None:
    text = Path(__file__).with_name(f"{name}.mlir.in").read_text()
    values = dict(re.findall(r"^// (\w+)=(.*)$", text, re.MULTILINE))
    bodies = [""]
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in values:
            values[key] = value
        else:
            bodies = Path(argument).read_text().split(SEPARATOR)
    print(SEPARATOR.join(Template(text).substitute(values, BODY=body) for body in bodies))


if __name__ == "__main__":
    main(*sys.argv[1:])
