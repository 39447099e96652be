"""Checks what nvcc made of lathe's kernels. Usage: check_kernels.py PTXAS_LOG PTX

No kernel may spill a register. A wide form must also keep its packs out of local memory, and store
16 bytes at a time.
"""

import re
import subprocess
import sys
from pathlib import Path

REPORT = re.compile(
    r"Function properties for (\w+)\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores.*\n"
    r".*Used (\d+) registers"
)
WIDE_STORE = re.compile(r"st\.(global\.)?(v4\.[buf]32|v2\.[buf]64)")
WITHOUT_PACKS = ("TileSoftmax", "AdamWBlockUpdate")


def readable(symbol: str) -> str:
    return subprocess.run(["c++filt", symbol], capture_output=True, text=True, check=True).stdout.strip()


def main() -> None:
    log, ptx = (Path(name).read_text() for name in sys.argv[1:])
    bodies = dict(re.findall(r"\.entry (\w+)\((.*?)\n}", ptx, re.DOTALL))
    kernels = [match for match in REPORT.findall(log) if "lathe" in match[0] and match[0] in bodies]
    faults = []
    for symbol, stack, spilled, _ in kernels:
        is_wide = "4WideI" in symbol
        if int(spilled) > 0 or (is_wide and int(stack) > 0):
            faults.append(f"spills {spilled} bytes, with a stack of {stack}: {readable(symbol)}")
        has_packs = is_wide and not any(name in symbol for name in WITHOUT_PACKS)
        if has_packs and not WIDE_STORE.search(bodies[symbol]):
            faults.append(f"has no 16-byte store: {readable(symbol)}")
    wide = sum("4WideI" in kernel[0] for kernel in kernels)
    if wide == 0:
        faults.append("the compiler's report names no wide kernel")
    if faults:
        sys.exit("\n".join(faults))
    registers = max(int(kernel[3]) for kernel in kernels)
    print(f"{len(kernels)} kernels, {wide} of them wide: none spills, and the most registers are {registers}")


if __name__ == "__main__":
    main()
