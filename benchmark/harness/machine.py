"""What this machine has."""

import ctypes.util
import hashlib
import os
import platform
import re
from pathlib import Path


def cpu_field(name: str) -> str:
    match = re.search(rf"^(?:{name})\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else ""


def processor_name() -> str:
    return cpu_field("model name") or platform.machine()


def has_bf16_instructions() -> bool:
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(cpu_field("flags|Features").split())


def isa_without_bf16() -> str:
    """The highest LATHE_MAX_ISA that has no bf16 instructions."""
    return "avx512" if platform.machine() == "x86_64" else "portable"


def physical_cores() -> list[int]:
    """One processor of each core that this process may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def tcmalloc_preload() -> dict[str, str]:
    """PyTorch's environment. It is empty where tcmalloc is missing, which the peer then says."""
    return {"LD_PRELOAD": file} if (file := ctypes.util.find_library("tcmalloc_minimal")) else {}


def build_of(program: Path) -> str:
    with program.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]
