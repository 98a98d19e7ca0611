"""Compiling device code with no device: NVRTC, hipRTC and Khronos's validator."""

import ctypes
import ctypes.util
import os
import shutil
import struct
import subprocess

import pytest

from xpgrad.compiler.device import cuda

_INT64_ATOMICS = struct.pack("<HHI", 17, 2, 12)


def need(what, is_present):
    """CI installs every tool, and fails without one."""
    if not is_present:
        (pytest.fail if os.environ.get("XPGRAD_TEST_EVERY_TOOL") else pytest.skip)(f"{what} is not installed")


def has_validator():
    return shutil.which("spirv-val") is not None


def validate(binary):
    # OpenCL has 64-bit atomics by an extension, of which the validator's OpenCL rules do not know.
    rules = "spv1.0" if _INT64_ATOMICS in binary[:128] else "opencl2.0"
    done = subprocess.run(["spirv-val", "--target-env", rules, "-"], input=binary, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def compile_cuda(source, architecture):
    """The machine code for `architecture`, such as "sm_90"."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*cuda.CUDA_OPTIONS, f"-arch={architecture}"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def nvrtc_version():
    from cupy.cuda import nvrtc

    return ".".join(map(str, nvrtc.getVersion()))


def _hiprtc():
    root = os.environ.get("ROCM_PATH", "/opt/rocm")
    return ctypes.CDLL(path if os.path.exists(path := f"{root}/lib/libhiprtc.so") else "libhiprtc.so")


def compile_hip(source, architecture):
    """The code object for `architecture`, such as "gfx90a"."""
    hiprtc, program = _hiprtc(), ctypes.c_void_p()
    assert not hiprtc.hiprtcCreateProgram(
        ctypes.byref(program), source.encode(), b"kernels.hip", 0, None, None
    )

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(hiprtc, f"hiprtcGet{what}Size")(program, ctypes.byref(size))
        getattr(hiprtc, f"hiprtcGet{what}")(program, found := ctypes.create_string_buffer(size.value + 1))
        return found.raw[:-1]

    options = [option.encode() for option in (*cuda.HIP_OPTIONS, f"--offload-arch={architecture}")]
    try:
        status = hiprtc.hiprtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        )
        assert status == 0, fetch("ProgramLog").decode()
        return fetch("Code")
    finally:
        hiprtc.hiprtcDestroyProgram(ctypes.byref(program))


def hiprtc_version():
    major, minor = ctypes.c_int(), ctypes.c_int()
    _hiprtc().hiprtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"
