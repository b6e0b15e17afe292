"""Runs the tlc command."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TLC = Path(os.environ.get("TLC", ROOT / "build/bin/tlc")).resolve()

COPY = """tl.program "copy" version 1 {
  %M = tl.size "M" example 3
  %x = tl.tensor input "x" [%M] : !tl.buffer<?x2x4xTYPE, global>
  %y = tl.tensor output "y" [%M] : !tl.buffer<?x2x4xTYPE, global>
  tl.kernel grid [%M] {
  ^bb0(%m: i64):
    tl.parallel [2, 4] {
    ^bb0(%i: i64, %j: i64):
      %value = tl.load %x[%m, %i, %j] : !tl.buffer<?x2x4xTYPE, global>
      tl.store %value, %y[%m, %i, %j] : !tl.buffer<?x2x4xTYPE, global>
    }
  }
}
"""

USER_FILE = """#include <tl/dsl.h>
using namespace tl;

Program fill_with(Parameters& parameters) {
  Kernel k("fill_with");
  const Expr n = k.dims(Size{"n", 4});
  const Expr value = k.scalar("value", f32, 1.5);
  auto y = k.output("y", f32, {n});
  const Expr i = k.grid(n - parameters.integer("skip", 0));
  y(i) = value;
  return k.finish();
}
TL_PROGRAM(fill_with, "fills a vector", fill_with);
TL_PROGRAM(gemm, "has the name of a shipped program", fill_with);
"""


def tlc(*words: str | Path, status: int = 0, command: Path = TLC, **environment: str) -> str:
    done = subprocess.run(
        [command, *words], capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr
