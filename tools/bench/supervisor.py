"""Runs the rows in a child process, and replaces it if a kernel hangs or ruins its CUDA context."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from report import Result, Settings
from rows import WRITTEN_PEERS, Row

# Sends None once it has started, then a Result for each row in turn. It is replaced after a failed row.
Worker = Callable[[list[Row], Settings, bool, Connection], None]

START_TIMEOUT = 300
# Added for a row whose peer is compiled in several configurations.
PEER_TIMEOUT = 240


def work(rows: list[Row], settings: Settings, precompile: bool, pipe: Connection) -> None:
    # Only the child may load CUDA, which does not survive a fork.
    import worker

    worker.run(rows, settings, precompile, pipe)


def run(rows: list[Row], settings: Settings, worker: Worker = work) -> Iterator[Result]:
    context = multiprocessing.get_context("fork")
    pending = deque(rows)
    precompile = True
    while pending:
        pipe, child_pipe = context.Pipe(duplex=False)
        child = context.Process(target=worker, args=(list(pending), settings, precompile, child_pipe))
        child.start()
        child_pipe.close()
        started = False
        try:
            while pending:
                timeout = settings.timeout + (PEER_TIMEOUT if pending[0].peer in WRITTEN_PEERS else 0)
                if not pipe.poll(timeout if started else START_TIMEOUT):
                    raise TimeoutError
                result: Result | None = pipe.recv()
                started = True
                if result is not None:
                    pending.popleft()
                    yield result
                    if result.problem:
                        break
        except (EOFError, TimeoutError) as stop:
            child.join(1)
            if not started and (not precompile or child.exitcode == 1):
                raise SystemExit("the benchmark could not start") from stop
            if started:
                hung = isinstance(stop, TimeoutError)
                problem = f"no result in {timeout:g} s" if hung else f"exit status {child.exitcode}"
                yield Result(pending.popleft(), problem=problem)
            # Compiling row by row shows which of them brings the compiler down.
            precompile = precompile and started
        finally:
            child.kill()
            child.join()
