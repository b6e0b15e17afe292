"""The order of a call among its tensors' streams, as the stand-in CUDA driver sees it."""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int32, c_void_p, py_object, pythonapi
from enum import IntEnum
from typing import Any

import numpy as np
import pytest
import tlc

cuda = ctypes.CDLL("libcuda.so.1")
if not hasattr(cuda, "fake_set_observer"):
    pytest.skip("the stand-in driver is not on LD_LIBRARY_PATH", allow_module_level=True)

DEFAULT = 1  # the default stream's number in DLPack and the CUDA array interface
Journal = list[tuple[Any, ...]]

pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
capsule_of = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))


class DeviceType(IntEnum):
    """JAX gives members of an enumeration, and CuPy plain numbers."""

    CUDA = 2
    CUDA_MANAGED = 13


def handle(stream: int) -> c_void_p:
    return c_void_p(None if stream == DEFAULT else stream)


def new_stream() -> int:
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 1) == 0
    return stream.value or DEFAULT


class Immutable:
    """A matrix as JAX has it: it tells no stream, and predates DLPack's versions."""

    device_type: int = DeviceType.CUDA

    def __init__(self) -> None:
        self.array = np.zeros((64, 64), np.float16)
        self.waiters: list[int | None] = []

    def capsule(self) -> Any:
        capsule = self.array.__dlpack__()
        c_int32.from_address(pointer_in(capsule, b"dltensor") + 8).value = self.device_type
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device_type, 0

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        self.waiters.append(stream)
        return self.capsule()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 2}

    @property
    def device(self) -> str:
        return "gpu"

    def __array_namespace__(self) -> Any:
        return self

    float16 = np.float16

    def empty(self, shape: tuple[int, ...], **options: Any) -> "Immutable":
        return Immutable()


class Streamed(Immutable):
    """A matrix as CuPy has it: it tells its stream, and makes any other that it is exported to wait."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self.stream = stream

    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None) -> Any:
        if (stream or DEFAULT) != self.stream:
            event = c_void_p()
            assert cuda.cuEventCreate(byref(event), 0) == 0
            assert cuda.cuEventRecord(event, handle(self.stream)) == 0
            assert cuda.cuStreamWaitEvent(handle(stream or DEFAULT), event, 0) == 0
            assert cuda.cuEventDestroy_v2(event) == 0
        return super().__dlpack__(stream=stream)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "stream": self.stream}


def describe(tensor: Any, description: int) -> int:
    tensor.held = tensor.capsule()
    ctypes.memmove(description, pointer_in(tensor.held, b"dltensor"), 48)
    return 0


def work_stream(device_type: int, ordinal: int, stream: Any) -> int:
    stream[0] = Exchanged.stream
    return 0


FUNCTIONS = (
    CFUNCTYPE(c_int32, py_object, c_void_p)(describe),
    CFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))(work_stream),
)
# Version 1.0, no older table, three functions that these tests do not reach, and the two that they do.
EXCHANGE = (c_void_p * 7)(1, 0, 0, 0, 0, *(ctypes.cast(x, c_void_p) for x in FUNCTIONS))
EXCHANGE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name


class Exchanged(Immutable):
    """A matrix as PyTorch has it: it lends itself and its stream through DLPack's C exchange API."""

    __dlpack_c_exchange_api__ = capsule_of(ctypes.addressof(EXCHANGE), EXCHANGE_NAME, None)
    stream = 0


class StandardStream:
    def __init__(self, *answer: Any) -> None:
        self.answer = answer

    def __cuda_stream__(self) -> Any:
        return self.answer


@pytest.fixture(scope="module")
def gemm() -> tlc.Program:
    program = tlc.load("gemm", dict.fromkeys("MNK", 64), tuned=False)
    program(Immutable(), Immutable(), Immutable())
    return program


@pytest.fixture
def journal(gemm: tlc.Program) -> Iterator[Journal]:
    entries: Journal = []

    def observe(what: bytes, stream: int | None, other: int | None) -> None:
        entries.append((what.decode(), stream or DEFAULT, *([other or DEFAULT] if what == b"wait" else [])))

    observer = CFUNCTYPE(None, c_char_p, c_void_p, c_void_p)(observe)
    cuda.fake_set_observer(observer)
    yield entries
    cuda.fake_set_observer(None)


@pytest.fixture
def capturing(gemm: tlc.Program) -> Iterator[int]:
    """A stream whose capture must be valid when the test ends."""
    stream, graph = new_stream(), c_void_p()
    assert cuda.cuStreamBeginCapture_v2(handle(stream), 0) == 0
    yield stream
    assert cuda.cuStreamEndCapture(handle(stream), byref(graph)) == 0
    assert cuda.cuGraphDestroy(graph) == 0


@pytest.mark.parametrize("is_default", [False, True])
@pytest.mark.parametrize("device_type", [*DeviceType, 2])
def test_launch_goes_to_the_tensors_stream_and_waits_for_nothing(
    gemm: tlc.Program, journal: Journal, is_default: bool, device_type: int
) -> None:
    own = DEFAULT if is_default else new_stream()
    tensors = [Streamed(own) for _ in "abc"]
    for tensor in tensors:
        tensor.device_type = device_type
    gemm(*tensors)
    assert journal == [("launch", own)]
    assert [x.waiters for x in tensors] == 3 * [[own]]
    gemm.synchronize()
    assert journal[1:] == [("synchronize", own)]


@pytest.mark.parametrize("is_chosen", [False, True])
def test_call_finishes_if_a_stream_is_unknown(gemm: tlc.Program, journal: Journal, is_chosen: bool) -> None:
    stream = new_stream() if is_chosen else DEFAULT
    a, b = Immutable(), Immutable()
    c = gemm(a, b, stream=stream if is_chosen else None)
    assert journal == [("launch", stream), ("synchronize", stream)]
    assert a.waiters == b.waiters == c.waiters == [stream]


@pytest.mark.parametrize("interface", [{"version": 3, "stream": None}, AttributeError(), RuntimeError()])
def test_one_tensor_that_tells_no_stream_is_enough(
    gemm: tlc.Program, journal: Journal, interface: Any
) -> None:
    class Silent(Immutable):
        @property
        def __cuda_array_interface__(self) -> Any:
            if isinstance(interface, Exception):
                raise interface
            return interface

    own = new_stream()
    gemm(Streamed(own), Silent(), Streamed(own))
    assert journal == [("launch", own), ("synchronize", own)]


def test_chosen_stream_follows_the_tensors_own_and_is_followed(gemm: tlc.Program, journal: Journal) -> None:
    own, chosen = new_stream(), new_stream()
    gemm(*(Streamed(own) for _ in "abc"), stream=StandardStream(0, chosen))
    assert journal == [*3 * [("wait", chosen, own)], ("launch", chosen), ("wait", own, chosen)]


def test_stream_zero_is_exported_as_the_default_stream(gemm: tlc.Program, journal: Journal) -> None:
    tensors = [Streamed(DEFAULT) for _ in "abc"]
    gemm(*tensors, stream=StandardStream(0, 0))
    assert journal == [("launch", DEFAULT)]
    assert tensors[0].waiters == [DEFAULT]


def test_exchanged_tensors_cost_only_the_launch(gemm: tlc.Program, journal: Journal) -> None:
    Exchanged.stream, chosen = new_stream(), new_stream()
    tensors = [Exchanged() for _ in "abc"]
    gemm(*tensors)
    gemm(*tensors, stream=chosen)
    assert journal == [("launch", Exchanged.stream), ("launch", chosen)]
    assert not any(x.waiters for x in tensors)


def test_frameworks_can_be_mixed(gemm: tlc.Program, journal: Journal) -> None:
    Exchanged.stream, own = new_stream(), new_stream()
    gemm(Exchanged(), Exchanged(), Streamed(own))
    gemm(Streamed(own), Streamed(own), Exchanged())
    assert journal == [
        entry
        for first, other in ((Exchanged.stream, own), (own, Exchanged.stream))
        for entry in (("wait", first, other), ("launch", first), ("wait", other, first))
    ]


def test_capture_holds_just_the_launches(gemm: tlc.Program, journal: Journal, capturing: int) -> None:
    tensors = [Streamed(capturing) for _ in "abc"]
    assert gemm.shapes(*tensors)["c"] == [64, 64]
    gemm(*tensors)
    gemm(*tensors, stream=capturing)
    gemm(*(Streamed(DEFAULT) for _ in "abc"), stream=capturing)
    gemm(*(Immutable() for _ in "abc"), stream=capturing)
    assert journal == 4 * [("launch", capturing)]


def test_mistakes_are_named(gemm: tlc.Program, journal: Journal) -> None:
    class Unwilling(Immutable):
        def __dlpack__(self, **options: Any) -> Any:
            raise BufferError("it is spread over several devices")

    a, b, c = (Immutable() for _ in "abc")
    with pytest.raises(TypeError, match="cannot export argument number 2") as caught:
        gemm(a, Unwilling(), c)
    assert "several devices" in str(caught.value.__cause__)
    for answer in ((1, 64), (0,), (0, "stream")):
        with pytest.raises(TypeError, match=r"__cuda_stream__ gave \(.*expected version 0 and an address"):
            gemm(a, b, c, stream=StandardStream(*answer))
    b.device_type = "cuda"  # type: ignore[assignment]
    with pytest.raises(tlc.Error, match="argument number 2: its __dlpack_device__ does not give"):
        gemm(a, b, c)
    with pytest.raises(TypeError, match="stream is a float; expected an object with __cuda_stream__"):
        gemm(a, b, c, stream=0.5)  # type: ignore[arg-type]
    assert not journal
