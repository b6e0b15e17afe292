"""Times attention and gemm alone, and beside a kernel that holds some multiprocessors, as NCCL's do.

It needs a GPU, PyTorch, CuPy, and `tlc` on the path. The exit status is 1 if tlc slows down by over 15%.
"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import median

import cupy
import operators
import rows
import tlc
import torch
from measure import DTYPES, allocate
from report import Entry

HELD, ROUNDS, LIMIT = 8, 11, 1.15
HOLD_CYCLES = 20_000_000
SHARED_BYTES = 200 * 1024
HOLD = """extern "C" __global__ void hold(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) __nanosleep(1000);
}"""


def slowdown(run: Callable[[], object], hold: Callable[[], object]) -> float:
    times: dict[bool, list[float]] = {False: [], True: []}
    for is_held in ROUNDS * (False, True):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if is_held:
            hold()
        torch.cuda._sleep(HOLD_CYCLES // 10)
        start.record()
        run()
        stop.record()
        torch.cuda.synchronize()
        times[is_held].append(start.elapsed_time(stop))
    return median(times[True]) / median(times[False])


def main() -> int:
    kernel = cupy.RawKernel(HOLD, "hold")
    kernel.max_dynamic_shared_size_bytes = SHARED_BYTES
    beside = cupy.cuda.Stream(non_blocking=True)
    hold = partial(kernel, (HELD,), (512,), (HOLD_CYCLES,), shared_mem=SHARED_BYTES, stream=beside)
    worst = 0.0
    for row in rows.all_rows():
        if not row.name.startswith(("core/attention", "core/gemm-bf16")):
            continue
        inputs = {
            name: torch.randn(shape, device="cuda").to(DTYPES[dtype])
            for name, (dtype, shape) in row.inputs.items()
        }
        program = tlc.load(row.source(), row.parameters, inputs=inputs, tuned=False)
        tensors = inputs | allocate(Entry(row.name), program, inputs)
        ours = slowdown(partial(program, **tensors, stream=torch.cuda.current_stream()), hold)
        theirs = slowdown(operators.PEERS[row.peer](row, inputs), hold)
        print(f"{row.name:<42}{ours:.2f} times as long; {row.peer} {theirs:.2f}")
        worst = max(worst, ours)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
