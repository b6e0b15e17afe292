"""Compiles a CUDA file for sm_90a and prints ptxas's log and the PTX: nvrtc.py LIBRARY FILE."""

import ctypes
import sys
from pathlib import Path


def main() -> int:
    library = Path(sys.argv[1])
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):  # which NVRTC opens by name alone
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(library))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), Path(sys.argv[2]).read_bytes(), b"kernel.cu", 0, None, None
    )
    options = [b"--gpu-architecture=sm_90a", b"--ptxas-options=-v", b"--no-cache", b"--fmad=false"]
    status: int = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    for part in ("ProgramLog", "PTX"):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        print(text.value.decode(), file=sys.stderr if status else sys.stdout)
    return status


if __name__ == "__main__":
    sys.exit(main())
