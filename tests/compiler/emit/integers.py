"""Writes kernels that print every integer operation (`kernels`), and checks what they print (`check EXE`)."""

import itertools
import operator
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

WIDTHS = (1, 8, 16, 32, 64)


def wrap(value: int, width: int, signed: bool) -> int:
    value %= 1 << width
    return value - (1 << width) if signed and value >> (width - 1) else value


def quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def ceiling(a: int, b: int) -> int:
    return 0 if b == 0 else -(-a // b)


def shift_count(b: int) -> int:
    return b if 0 <= b < 64 else 64


class Operation(NamedTuple):
    name: str
    signed: bool
    meaning: Callable[[int, int], int]


OPERATIONS = [
    *(
        Operation(f"{name}i", False, getattr(operator, f"__{name}__"))
        for name in ("add", "sub", "mul", "and", "or", "xor")
    ),
    Operation("shli", False, lambda a, b: a << shift_count(b)),
    Operation("floordivsi", True, lambda a, b: 0 if b == 0 else a // b),
    Operation("cmpi eq,", False, operator.eq),
    Operation("cmpi ne,", False, operator.ne),
]
for sign, is_signed in (("s", True), ("u", False)):
    OPERATIONS += [
        Operation(f"div{sign}i", is_signed, quotient),
        Operation(f"rem{sign}i", is_signed, lambda a, b: a - quotient(a, b) * b),
        Operation(f"ceildiv{sign}i", is_signed, ceiling),
        Operation(f"shr{sign}i", is_signed, lambda a, b: a >> shift_count(b)),
        Operation(f"min{sign}i", is_signed, min),
        Operation(f"max{sign}i", is_signed, max),
        *(
            Operation(f"cmpi {sign}{name},", is_signed, getattr(operator, name))
            for name in ("lt", "le", "gt", "ge")
        ),
    ]


def edges(width: int) -> list[int]:
    half = 1 << (width - 1)
    return sorted(
        {wrap(value, width, True) for value in (0, 1, 2, 7, -1, -2, -7, width - 1, width, half - 1, half)}
    )


def cases(width: int) -> Iterator[tuple[Operation, int | None]]:
    """Each operation, with a variable right operand and with the constants that are printed differently."""
    constants = sorted({wrap(value, width, True) for value in (0, 4, 7, -1, width, 1 << (width - 1))})
    return itertools.product(OPERATIONS, [None, *constants])


def kernel(width: int) -> str:
    kind = f"i{width}"

    def resize(result: str, how: str, value: str, source: str, target: str) -> str:
        return f"{result} = arith.{'bitcast' if source == target else how} {value} : {source} to {target}"

    lines = [resize("%a", "trunci", "%x", "i64", kind), resize("%b", "trunci", "%y", "i64", kind)]
    for n, (operation, constant) in enumerate(cases(width)):
        if constant is not None:
            lines.append(f"%c{n} = arith.constant {constant} : {kind}")
        lines.append(f"%r{n} = arith.{operation.name} %a, {'%b' if constant is None else f'%c{n}'} : {kind}")
        result = "i1" if operation.name.startswith("cmpi") else kind
        lines.append(resize(f"%w{n}", "extsi" if n % 2 else "extui", f"%r{n}", result, "i64"))
        lines.append(f'thread.print %w{n} {{text = ["", " "]}} : (i64) -> ()')
    body = "\n".join(lines)
    return f"""thread.kernel "width{width}" points %one blocks %one arguments %one, %one : i64, i64 attributes
    {{names = ["x", "y"], threads = 32, shared_bytes = 0, cluster = 1, blocks_per_sm = 1, checks = []}} {{
^bb0(%x: i64, %y: i64):
{body}
}}"""


def check(executable: str) -> int:
    inputs = [(width, a, b) for width in WIDTHS for a in edges(width) for b in edges(width)]
    text = "".join(f"{width} {a} {b}\n" for width, a, b in inputs)
    printed = iter(
        subprocess.run([executable], input=text, capture_output=True, text=True, check=True).stdout.split()
    )
    failures = 0
    for width, a, b in inputs:
        for n, (operation, constant) in enumerate(cases(width)):
            right = b if constant is None else constant
            exact = operation.meaning(wrap(a, width, operation.signed), wrap(right, width, operation.signed))
            expected = wrap(
                wrap(exact, 1 if operation.name.startswith("cmpi") else width, n % 2 == 1), 64, True
            )
            if (got := int(next(printed))) != expected:
                print(f"{operation.name} {a}, {right} : i{width} gives {got}, not {expected}")
                failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    if sys.argv[1] == "check":
        sys.exit(check(sys.argv[2]))
    print("%one = arith.constant 1 : i64", *map(kernel, WIDTHS), sep="\n")
