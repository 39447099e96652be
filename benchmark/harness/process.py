"""Runs programs, and reads their peak memory from the kernel."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path


class ProgramError(Exception):
    def __init__(self, status: int, messages: str) -> None:
        super().__init__(f"status {status}: {' '.join(messages.strip().splitlines()[-2:])}")


def output_of(command: Sequence[str], environment: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        command, env=os.environ | (environment or {}), capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise ProgramError(result.returncode, result.stderr)
    return result.stdout


class Process:
    """Starts at once, on `cpus` if there are any. Leaving its `with` block ends it."""

    def __init__(
        self, command: Sequence[str], environment: dict[str, str], cpus: Sequence[int], log: Path
    ) -> None:
        self.log = log
        with log.open("w") as sink:
            self.child = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdout=sink,
                stderr=sink,
                preexec_fn=(lambda: os.sched_setaffinity(0, cpus)) if cpus else None,
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    def peak_bytes(self) -> int:
        """Waits for the end, and returns the most that was resident from loading to exit.

        Linux never reports less than the parent's own peak, so this program must stay small.
        """
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        return usage.ru_maxrss * 1024

    def check(self) -> None:
        if self.child.returncode != 0:
            raise ProgramError(self.child.returncode, self.log.read_text(errors="replace"))
