"""Trains with lathe and with PyTorch in turns, and prints their speed and peak memory as a Markdown table.

Each run is a process of its own, on the same model, rows, threads and optimizer settings.
"""

import argparse
import ctypes.util
import json
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent

BATCH_ROWS = 2
ROW_TOKENS = 512
VOCABULARY = 49152  # the smaller of the two models'
LOSS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    title: str
    flags: str


SMOLLM2 = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "smollm2-lora": Case("SmolLM2-135M, LoRA r16", f"{SMOLLM2} --method lora --lora-r 16 --lora-alpha 32"),
    "smollm2-full": Case("SmolLM2-135M, full", f"{SMOLLM2} --method full"),
    "gpt2-full": Case("GPT-2, full", "--model openai-community/gpt2 --method full"),
}
SHARED_FLAGS = (
    f"--per-device-train-batch-size {BATCH_ROWS} --learning-rate 1e-4 --weight-decay 0 --max-grad-norm 1"
)
# What the PyTorch side does without being asked.
LATHE_FLAGS = "--no-shuffle --dropout 0 --gradient-accumulation-steps 1 --lr-scheduler-type constant"


@dataclass(frozen=True)
class Trainer:
    name: str
    command: list[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class Run:
    first_loss: float
    tokens_per_second: float  # the median of the steps after the first
    peak_gib: float  # resident memory of the whole process, from loading to exit


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="may be repeated (default: all)")
    parser.add_argument("--rounds", type=at_least(1), default=3, help="runs of each side (default: 3)")
    parser.add_argument("--steps", type=at_least(2), default=6, help="steps in a run (default: 6)")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=at_least(1), default=cores, help=f"(default: {cores})")
    parser.add_argument("--lathe", type=Path, default=HERE.parent / "build/bin/lathe", help="the program")
    return parser.parse_args()


def make_trainers(options: argparse.Namespace) -> tuple[Trainer, Trainer]:
    if not options.lathe.is_file():
        sys.exit(f"compare: there is no {options.lathe}: run ./run build")
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        sys.exit("compare: PyTorch is at its best only with tcmalloc: install libtcmalloc-minimal4")
    threads = {"OMP_NUM_THREADS": str(options.threads)}
    return (
        Trainer("lathe", [str(options.lathe.resolve()), "train", *LATHE_FLAGS.split()], threads),
        Trainer(
            "PyTorch", [sys.executable, str(HERE / "pytorch_peer.py")], threads | {"LD_PRELOAD": tcmalloc}
        ),
    )


def write_rows(path: Path, count: int) -> None:
    """Random tokens, all of them trained."""
    generator = random.Random(0)
    with path.open("w") as file:
        for _ in range(count):
            ids = generator.choices(range(VOCABULARY), k=ROW_TOKENS)
            print(json.dumps({"input_ids": ids, "labels": ids}), file=file)


def measure(trainer: Trainer, case: Case, options: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory(prefix="lathe-bench-") as folder:
        rows, output, log = (Path(folder) / name for name in ("rows.jsonl", "output", "log"))
        write_rows(rows, options.steps * BATCH_ROWS)
        flags = f"{case.flags} {SHARED_FLAGS} --threads {options.threads} --max-steps {options.steps}"
        command = [*trainer.command, *flags.split(), "--data", str(rows), "--output-dir", str(output)]
        with log.open("w") as sink:
            process = subprocess.Popen(
                command, env=os.environ | trainer.environment, stdout=sink, stderr=sink
            )
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"{log.read_text()}compare: {trainer.name} ended with status {process.returncode}")
        steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    speed = median(step["tokens_per_second"] for step in steps[1:])
    return Run(steps[0]["loss"], speed, usage.ru_maxrss / 2**20)


def run_case(case: Case, lathe: Trainer, pytorch: Trainer, options: argparse.Namespace) -> str:
    """Returns the case's line of the table."""
    ours: list[Run] = []
    theirs: list[Run] = []
    turns = [(lathe, ours), (pytorch, theirs)]
    for number in range(1, options.rounds + 1):
        for trainer, runs in turns:
            run = measure(trainer, case, options)
            runs.append(run)
            figures = f"{run.tokens_per_second:.0f} tokens/s, {run.peak_gib:.2f} GiB"
            print(f"{case.title}, round {number}, {trainer.name}: {figures}", file=sys.stderr)
        turns.reverse()  # so that a machine which drifts favours neither side
        losses = ours[-1].first_loss, theirs[-1].first_loss
        if not abs(losses[0] - losses[1]) <= LOSS_TOLERANCE:
            sys.exit(f"compare: the two sides do different work: their first losses are {losses}")
    return table_line(case, ours, theirs)


def table_line(case: Case, ours: list[Run], theirs: list[Run]) -> str:
    speeds = [[run.tokens_per_second for run in runs] for runs in (ours, theirs)]
    peaks = [median(run.peak_gib for run in runs) for runs in (ours, theirs)]
    cells = [
        case.title,
        *(f"{median(side):.0f} ({min(side):.0f}-{max(side):.0f})" for side in speeds),
        f"{median(speeds[0]) / median(speeds[1]):.2f}×",
        *(f"{peak:.2f}" for peak in peaks),
        f"{peaks[0] / peaks[1]:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def main() -> None:
    options = parse_options()
    lathe, pytorch = make_trainers(options)
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    lines = [run_case(CASES[name], lathe, pytorch, options) for name in options.case or CASES]

    print("| Case | lathe tokens/s | PyTorch tokens/s | Speed | lathe GiB | PyTorch GiB | Memory |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    print(*lines, sep="\n")
    print(f"\n{processor_name()}, {options.threads} threads; {versions}, with tcmalloc.")
    print(f"fp32, {BATCH_ROWS} × {ROW_TOKENS} tokens a step, {options.steps} steps a run.", end=" ")
    print(f"Median (and range) of {options.rounds} rounds.")


if __name__ == "__main__":
    main()
