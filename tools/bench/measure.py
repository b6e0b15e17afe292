"""Checks the contenders of one row against a float32 reference, and times them in turn on the GPU."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import isfinite, prod
from statistics import median
from typing import Any

import torch
from operators import Peer, Tensors
from report import Entry, Result
from rows import WRITTEN_PEERS

DEVICE = "cuda"
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "i32": torch.int32}
DTYPES |= {"i8": torch.int8, "i64": torch.int64, "e4m3": torch.float8_e4m3fn}
# Of each element's error, relative to its size plus the root mean square of its row or tensor.
TOLERANCES = {"f16": 2**-7, "bf16": 2**-4, "f32": 2**-12, "e4m3": 2**-6}
FLUSH_BYTES = 2**28
# The GPU spins for about half a millisecond before each launch, so that it never waits for Python.
HEAD_START_CYCLES = 1_000_000
CONFIGURATION_ROUNDS = 7


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def warm_up() -> None:
    """Starts cuBLAS while the kernels still compile."""
    square = torch.ones(64, 64, device=DEVICE)
    (square @ square).sum().item()


def check(entry: Entry, outputs: Tensors, expected: Tensors, tolerance: float) -> None:
    for name, output in outputs.items():
        want = expected[name].float()
        difference = (output.float() - want).abs()
        error = (difference.norm() / want.norm()).item()
        if isfinite(error):
            entry.error = max(entry.error or 0, error)
        squares = want.square().mean(-1, keepdim=True)
        bound = tolerance * (want.abs() + torch.maximum(squares, squares.mean()).sqrt())
        # A NaN fails the comparison, and so counts.
        wrong = ~(difference <= bound)
        if wrong.any():
            first = [
                int(index) for index in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)
            ]
            entry.problem = (
                f"{int(wrong.sum())} of {wrong.numel()} elements of {name} are wrong, from {first}"
            )
            return


def median_times(runs: list[Callable[[], object]], rounds: int) -> list[float]:
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=DEVICE)
    events: list[list[tuple[Any, Any]]] = [[] for _ in runs]
    for turn in range(rounds):
        # The card's clock drifts with its power, so each contender takes each place in turn.
        for place in range(len(runs)):
            index = (turn + place) % len(runs)
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(HEAD_START_CYCLES)
            flush.zero_()
            start.record()
            runs[index]()
            stop.record()
            events[index].append((start, stop))
    torch.cuda.synchronize()
    return [median(start.elapsed_time(stop) for start, stop in pairs) for pairs in events]


def allocate(entry: Entry, program: Any, inputs: Tensors) -> Tensors:
    """Poisoned outputs, and copies of the inouts. The program allocates nothing but its workspaces."""
    shapes = program.shapes(**inputs)
    outputs = {}
    for tensor in program.tensors:
        if tensor.use == "output":
            dtype = DTYPES[tensor.dtype]
            poison = torch.nan if dtype.is_floating_point else -1
            outputs[tensor.name] = torch.full(shapes[tensor.name], poison, dtype=dtype, device=DEVICE)
        elif tensor.use == "inout":
            outputs[tensor.name] = inputs[tensor.name].clone()
        elif tensor.use == "workspace":
            entry.extra_bytes += prod(shapes[tensor.name]) * DTYPES[tensor.dtype].itemsize
    return outputs


def fastest_configuration(entry: Entry, inputs: Tensors, expected: Tensors, tolerance: float) -> Peer:
    """Of a peer that is written here. It is held to the same bound as tlc."""
    module = import_module(WRITTEN_PEERS[entry.name])
    peers = {}
    for configuration in module.CONFIGURATIONS:
        trial = Entry(" ".join(f"{name}={value}" for name, value in configuration._asdict().items()))
        try:
            peer = module.build(inputs, configuration)
            check(trial, peer(), expected, tolerance)
        except Exception as error:  # other compilers refuse a configuration with errors of any type
            trial.problem = first_line(error)
        if trial.problem:
            print(f"  {entry.name} with {trial.name}: {trial.problem}", file=sys.stderr)
        else:
            peers[trial.name] = peer
    if not peers:
        raise RuntimeError("none of its configurations works")
    times = median_times(list(peers.values()), CONFIGURATION_ROUNDS)
    _, entry.configuration = min(zip(times, peers, strict=True))
    fastest: Peer = peers[entry.configuration]
    return fastest


def start_peer(
    result: Result, inputs: Tensors, expected: Tensors, tolerance: float
) -> Callable[[], object] | None:
    entry = result.peer = Entry(result.row.peer)
    try:
        if entry.name in WRITTEN_PEERS:
            peer = fastest_configuration(entry, inputs, expected, tolerance)
        else:
            peer = import_module(result.row.module).PEERS[entry.name](result.row, inputs)
        torch.cuda.reset_peak_memory_stats()
        outputs = peer()
    except RuntimeError as error:
        entry.problem = first_line(error)
        return None
    entry.extra_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    # Its error is there for comparison, and no bound applies to it.
    check(entry, outputs, expected, torch.inf)
    return peer


def measure(result: Result, contenders: list[tuple[Entry, Any]], rounds: int) -> None:
    row = result.row
    result.gpu = torch.cuda.get_device_name()
    inputs = {
        name: torch.randn(shape, device=DEVICE).to(DTYPES[dtype])
        for name, (dtype, shape) in row.inputs.items()
    }
    tolerance = max(TOLERANCES.get(dtype, 0) for dtype, _ in row.inputs.values())
    operators = import_module(row.module)
    own = getattr(operators, "TOLERANCES", {})
    tolerance = own.get(row.program, own.get(row.name.partition("/")[0], tolerance))
    if prepare := getattr(operators, "PREPARATIONS", {}).get(row.program):
        prepare(row, inputs)
    expected = operators.REFERENCES[row.program](row, inputs)
    peer = start_peer(result, inputs, expected, tolerance)

    entries, results = [], []
    runs: list[Callable[[], object]] = []
    for entry, program in contenders:
        outputs = allocate(entry, program, inputs)
        run = partial(program, **inputs | outputs, stream=torch.cuda.current_stream())
        try:
            run()
        except RuntimeError as error:
            entry.problem = first_line(error)
            continue
        try:
            program.synchronize(torch.cuda.current_stream())
        except RuntimeError as error:
            raise RuntimeError(f"{entry.name}: {error}") from error
        check(entry, outputs, expected, tolerance)
        if not entry.problem:
            entries.append(entry)
            results.append(outputs)
            runs.append(run)
    if not runs:
        return

    times = median_times([*runs, peer] if peer else runs, rounds)
    if peer and result.peer:
        result.peer.ms = times[-1]
    for entry, outputs, run_again, time in zip(entries, results, runs, times, strict=False):
        if updated := outputs.keys() & inputs.keys():
            for name in updated:
                outputs[name].copy_(inputs[name])
            run_again()
        # A race, or state that one launch leaves to the next, shows only now.
        check(entry, outputs, expected, tolerance)
        if not entry.problem:
            entry.ms = time
            entry.ratio = times[-1] / time if peer else None
