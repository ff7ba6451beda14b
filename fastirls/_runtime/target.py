"""The processor that Numba compiles for, and the levels of processor that share a bundle."""

import platform
from typing import NamedTuple

import numba
from llvmlite import binding as llvm


class Target(NamedTuple):
    """As NUMBA_CPU_NAME and NUMBA_CPU_FEATURES take it."""

    cpu: str
    features: str

    @property
    def lanes(self) -> int:
        """Doubles in a vector register."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


# A level's name implies these for LLVM, but the block sizes are chosen from the list.
_V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse4.2,+xsave"
_V4 = _V3 + ",+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
LEVELS = [Target("generic", "")] if IS_ARM else [Target("x86-64-v3", _V3), Target("x86-64-v4", _V4)]


def _host_features() -> str:
    if numba.config.CPU_FEATURES is not None:
        return str(numba.config.CPU_FEATURES)
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        return ""
    return str(features if numba.config.ENABLE_AVX else features.replace("+avx", "-avx"))


def level_of(host: Target) -> Target:
    """The level whose code may run beside the host's own; without one, the host itself.

    Kernels share the layout of their tiles, which follows the vector width. So a narrower level will not do.
    """
    for level in LEVELS:
        if level.lanes == host.lanes and {*level.features.split(",")} <= {"", *host.features.split(",")}:
            return level
    return host


HOST = Target(numba.config.CPU_NAME or llvm.get_host_cpu_name(), _host_features())
