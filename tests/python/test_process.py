"""What a process keeps between loads and launches, and what ends a launch."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tlc

CONSTANTS = """#include <tl/dsl.h>
#include "value.h"
using namespace tl;

struct Config {
  static constexpr int kMember = VALUE;
  virtual int method() const { return VALUE; }
};
inline int variable = VALUE;
inline int function() { return VALUE; }
inline int& local() { static int value = VALUE; return value; }
template <int N> struct Table { static inline int entry = VALUE + N; };
template <class T> T instance() { return VALUE; }
extern "C" int daylight = VALUE;  // the C library has one too

Program constants() {
  Kernel k("constants");
  auto Y = k.inout("y", i32, {8});
  k.grid(1);
  const Config& config = *new Config;
  int at = 0;
  for (const int* value : {&Config::kMember, &std::as_const(variable), &std::as_const(daylight)})
    Y(at++) = *value;
  for (int value : {config.method(), function(), local(), Table<0>::entry, instance<int>()}) Y(at++) = value;
  return k.finish();
}
TL_PROGRAM(constants, "", constants);
"""

ENDLESS = """tl.program "endless" version 1 {
  %y = tl.tensor output "y" [] : !tl.buffer<1xi64, global>
  %steps = tl.scalar "steps" : i64
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  tl.kernel grid [%one] {
  ^bb0(%point: i64):
    tl.print ["started\\n"]
    scf.for %step = %zero to %steps step %one : i64 {
      tl.store %step, %y[%zero] : !tl.buffer<1xi64, global>
    }
  }
}
"""


def test_each_load_gets_the_definitions_of_its_own_files(tmp_path: Path) -> None:
    loaded = []
    for name, value in (("a.cpp", 1), ("a.cpp", 5), ("other.cpp", 7)):
        (tmp_path / "value.h").write_text(f"#include <utility>\n#define VALUE {value}\n")
        (tmp_path / name).write_text(CONSTANTS)
        loaded.append(tlc.load(tmp_path / name))
    for program, value in zip(loaded, (1, 5, 7), strict=True):
        y = np.zeros(8, np.int32)
        program(y)
        assert y.tolist() == [value] * 8


def test_error_that_a_loaded_file_throws_keeps_its_type(tmp_path: Path) -> None:
    (tmp_path / "k.cpp").write_text(
        '#include <tl/dsl.h>\ntl::Program no() { throw tl::Error("not today"); }\nTL_PROGRAM(no, "", no);\n'
    )
    with pytest.raises(tlc.Error, match="not today"):
        tlc.load(tmp_path / "k.cpp")


def start_endless(folder: Path, device: str, script: str) -> "subprocess.Popen[str]":
    """Gives the process once its kernel has printed."""
    (folder / "endless.mlir").write_text(ENDLESS)
    start = f"import os, threading, tlc, numpy as np\nprogram = tlc.load('endless.mlir', device='{device}')\n"
    process = subprocess.Popen(
        [sys.executable, "-c", f"{start}y = np.zeros(1, np.int64)\n{script}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(tlc.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout is not None
    assert process.stdout.readline() == "started\n"
    return process


def finish(process: "subprocess.Popen[str]") -> tuple[str, int]:
    try:
        return process.communicate("\n", timeout=60)[0], process.returncode
    finally:
        process.kill()


@pytest.mark.parametrize("device", ["ref", "sim"])
def test_ctrl_c_interrupts_a_launch(tmp_path: Path, device: str) -> None:
    script = """
try:
    program(y, steps=2**60)
except KeyboardInterrupt:
    program(y, steps=5)
    print(y[0])
"""
    process = start_endless(tmp_path, device, script)
    process.send_signal(signal.SIGINT)
    assert finish(process) == ("started\n4\n", 0)


@pytest.mark.parametrize("device", ["ref", "sim"])
def test_child_that_is_forked_during_a_launch_can_launch(tmp_path: Path, device: str) -> None:
    script = """
threading.Thread(target=lambda: program(y, steps=2**60), daemon=True).start()
input()
if os.fork() == 0:
    import signal
    signal.alarm(30)
    program(y, steps=5)
    os._exit(int(y[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""
    assert finish(start_endless(tmp_path, device, script)) == ("started\n4\n", 0)


def test_cache_builds_what_each_call_needs() -> None:
    cache = tlc.ProgramCache("attention")

    def tiles(tokens: int) -> str:
        return cache.get({"causal": "top_left"}, dict.fromkeys("qkv", ("f16", (1, tokens, 8, 64)))).emit(
            "tile"
        )

    for tokens in (1024, 16384, 1000, 5000):
        inputs = dict.fromkeys("qkv", ("f16", (1, tokens, 8, 64)))
        assert tiles(tokens) == tlc.load(
            "attention", {"causal": "top_left"}, inputs=inputs, tuned=False
        ).emit("tile")
    assert tiles(1024) != tiles(16384)
    assert cache.builds == 2
    with pytest.raises(tlc.Error, match="attention has no parameter 'casual'"):
        cache.get({"casual": "top_left"}, {"q": ("f16", (1, 8, 8, 64))})
    with pytest.raises(TypeError, match="parameter 'causal' is a list"):
        cache.get({"causal": []}, {})
