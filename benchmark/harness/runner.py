"""Runs one part's jobs, and records how each went. A job that fails stops no other."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import figures, machine, results
from harness.process import Process, ProgramError, output_of
from harness.results import Record, Runs

PEER_SCRIPT = Path(__file__).resolve().parents[1] / "pytorch_peer.py"
# What a program's failure, or output that is not what it should be, raises.
FAILURES = (ProgramError, OSError, KeyError, ValueError)

Flags = dict[str, object]  # max_steps=3 is --max-steps 3, and True makes a switch


class UnavailableError(Exception):
    """A part cannot run here, for the reason given."""


@dataclass(frozen=True)
class Job:
    side: str
    flags: Flags
    peer: str = ""  # PyTorch's variant, or nothing for lathe
    environment: dict[str, str] = field(default_factory=dict)
    cpus: tuple[int, ...] = ()

    def changed(self, side: str, **flags: object) -> "Job":
        return replace(self, side=side, flags=self.flags | flags)


def spell(flags: Flags) -> list[str]:
    words = []
    for name, value in flags.items():
        words += [f"--{name.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return words


@dataclass
class Runner:
    options: argparse.Namespace
    setup: str
    part: str
    scratch: Path  # removed when the part ends
    failures: int = 0

    def earlier(self) -> Runs:
        """The runs of all parts with this setup, including those of earlier commands."""
        return results.read(self.options.results).where(setup=self.setup)

    def lathe(self, command: str, flags: Flags) -> list[str]:
        if command == "data":
            return [str(self.options.lathe), command, *spell(flags)]
        threads: Flags = {"threads": self.options.threads} if self.options.threads else {}
        return [str(self.options.lathe), command, *spell(threads | flags), *self.options.lathe_flags.split()]

    def train(self, *jobs: Job) -> None:
        """Runs the jobs at the same time."""
        start = time.monotonic()
        folders = [Path(tempfile.mkdtemp(dir=self.scratch)) for _ in jobs]
        records = [Record(self.setup, self.part, job.side, job.peer) for job in jobs]
        for job, record in zip(jobs, records, strict=True):
            if not job.peer:
                self.add_plan(job, record)
        with ExitStack() as stack:
            processes = [stack.enter_context(self.start(*pair)) for pair in zip(jobs, folders, strict=True)]
            for process, folder, record in zip(processes, folders, records, strict=True):
                peak = process.peak_bytes()
                with noting_failure(record):
                    record.figures |= figures.of_training(folder / "output")
                    process.check()
                    record.figures |= {"peak_bytes": peak} | figures.of_log(process.log.read_text())
                record.figures["seconds"] = time.monotonic() - start
                self.save(record)
                shutil.rmtree(folder)

    def plan(self, job: Job) -> None:
        record = Record(self.setup, self.part, job.side)
        self.add_plan(job, record)
        self.save(record)

    def measure_machine(self) -> None:
        """The FMA peak and the best large GEMM. Both drift, so they are measured beside the runs."""
        record = Record(self.setup, self.part, "machine")
        program = self.options.lathe.with_name("lathe_microbenchmarks")
        if program.exists():
            flags = ["--benchmark_filter=^cpu/(fp32|bf16)/large_gemm", "--benchmark_min_time=0.25"]
            with noting_failure(record):
                report = output_of([str(program), *flags, "--benchmark_format=json"], self.openmp_threads())
                record.figures = figures.of_large_gemms(json.loads(report))
        else:
            record.skipped = f"the best GEMM needs {program.name}, built beside the command"
        self.save(record)

    def save(self, record: Record) -> None:
        results.append(self.options.results, record)
        self.failures += bool(record.error)
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in record.figures.items())
        outcome = f"FAILED: {record.error}" if record.error else record.skipped or numbers
        print(f"{record.part}, {record.side} {record.variant}: {outcome}", file=sys.stderr, flush=True)

    def add_plan(self, job: Job, record: Record) -> None:
        flags = job.flags | {"output_dir": self.scratch / "planned", "json": True}
        flags.pop("profile", None)
        with noting_failure(record):
            plan = json.loads(output_of(self.lathe("plan", flags), job.environment))
            record.variant = plan["precision"]
            record.figures |= {"planned_bytes": plan["peak_memory_bytes"], "threads": plan["threads"]}

    def openmp_threads(self) -> dict[str, str]:
        return {"OMP_NUM_THREADS": str(self.options.threads or len(machine.physical_cores()))}

    def start(self, job: Job, folder: Path) -> Process:
        flags = job.flags | {"output_dir": folder / "output"}
        command, environment = self.lathe("train", flags), job.environment
        if job.peer:
            command = [sys.executable, str(PEER_SCRIPT), *spell(flags | {"variant": job.peer})]
            environment = environment | self.openmp_threads() | machine.tcmalloc_preload()
        return Process(command, environment, job.cpus, folder / "log")


@contextmanager
def noting_failure(record: Record) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        record.error = str(error) if isinstance(error, ProgramError) else repr(error)
