"""Calls on the GPU with arrays of CuPy and JAX, whose work must stay in order with tlc's."""

import os
from typing import Any

import numpy as np
import pytest
import tlc

# A product of this size takes about a millisecond, so a reader that does not wait for it is ahead of it.
SIZE = 8192


def framework(name: str) -> Any:
    if problem := tlc.gpu_problem():
        pytest.skip(problem)
    return pytest.importorskip(name)


@pytest.fixture
def cupy() -> Any:
    return framework("cupy")


@pytest.fixture
def jax() -> Any:
    # JAX would otherwise take three quarters of the GPU's memory from the tests that run beside these.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = framework("jax")
    if module.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return module


@pytest.fixture(scope="module")
def gemm() -> tlc.Program:
    return tlc.load("gemm", inputs=dict.fromkeys("ab", ("f16", (SIZE, SIZE))), tuned=False)


def matrices(cupy: Any, gemm: tlc.Program) -> list[Any]:
    """a and c are 0, and b is 1 / SIZE, so a product has the value that fills a. The code is loaded."""
    a, b, c = (cupy.full((SIZE, SIZE), value, np.float16) for value in (0, 1 / SIZE, 0))
    gemm(a, b, c)
    cupy.cuda.Device().synchronize()
    return [a, b, c]


def keep_busy(cupy: Any) -> None:
    """Holds the current stream up for about half a second."""
    source = """extern "C" __global__ void spin() {
      for (const long long start = clock64(); clock64() - start < 1000000000;) {}
    }"""
    cupy.RawKernel(source, "spin")((1,), (1,), ())


def test_cupy_views_are_used_in_place(cupy: Any) -> None:
    a = np.random.default_rng(0).integers(-3, 4, (64, 64)).astype(np.float16)
    given, c = cupy.asarray(a), cupy.empty((64, 64), np.float16)
    tlc.load("gemm")(given, given.T, c)
    np.testing.assert_array_equal(c.get(), a @ a.T)


@pytest.mark.parametrize("chosen", ["none", "current", "another"])
def test_cupy_on_a_non_blocking_stream(cupy: Any, gemm: tlc.Program, chosen: str) -> None:
    a, b, c = matrices(cupy, gemm)
    current, another = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with current:
        # The first turn has CuPy compile and allocate, which would hide a race.
        for value in (1, 2, 3):
            keep_busy(cupy)
            a.fill(value)
            gemm(a, b, c, stream={"none": None, "current": current, "another": another}[chosen])
            assert value == 1 or not current.done, "the call waited"
            assert int((c != value).sum()) == 0


@pytest.mark.parametrize("chosen", ["none", "current", "not current"])
def test_cupy_captures_a_graph(cupy: Any, gemm: tlc.Program, chosen: str) -> None:
    a, b, c = matrices(cupy, gemm)
    stream = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream.null if chosen == "not current" else stream:
        stream.begin_capture()
        try:
            gemm(a, b, c, stream=None if chosen == "none" else stream)
        finally:
            graph = stream.end_capture()
    with stream:
        for value in (1, 2):
            a.fill(value)
            graph.launch(stream)
            assert int((c != value).sum()) == 0


@pytest.mark.parametrize("is_chosen", [False, True])
def test_jax_reads_finished_results(jax: Any, gemm: tlc.Program, is_chosen: bool) -> None:
    jnp = jax.numpy
    stream = framework("cupy").cuda.Stream(non_blocking=True) if is_chosen else None
    b = jnp.full((SIZE, SIZE), 1 / SIZE, jnp.float16)
    count_wrong = jax.jit(lambda c, value: jnp.sum(c != value))
    for value in range(1, 11):
        # JAX is still at work on this input when the call begins.
        a = jnp.full((SIZE, SIZE), value, jnp.float16) @ b
        assert int(count_wrong(gemm(a, b, stream=stream), value)) == 0


def test_jax_gets_each_output_apart(jax: Any) -> None:
    jnp = jax.numpy
    q = jnp.zeros((2, 1024, 4, 64), jnp.bfloat16)
    attention = tlc.load("attention", inputs={"q": q}, tuned=False)
    results = [attention(q, q, q + value) for value in (1, 2)]
    for value, (o, lse) in enumerate(results, 1):
        assert (o.dtype, bool(jnp.all(o == value))) == (jnp.bfloat16, True)
        np.testing.assert_allclose(np.asarray(lse), np.log(1024), rtol=1e-5)
