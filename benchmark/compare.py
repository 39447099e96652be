"""Measures lathe, in turns with PyTorch where there is a comparison, and prints Markdown tables.

parts (all by default):
  lora     SmolLM2-135M with LoRA against PyTorch; QLoRA against it and bitsandbytes; bf16 against fp32
  full     SmolLM2-135M, every weight, against PyTorch
  gpt2     GPT-2, every weight, against PyTorch
  gsm8k    LoRA on GSM8K chats, 8 rows a step, against PyTorch's padded batches
  scaling  two threads against two one-thread runs at once, and the serial share of a step
  ranks    DDP and FSDP on two one-thread ranks, against two runs at once and PyTorch's DDP and FSDP2 on gloo
  plan     planned against measured peak memory, for each method and precision
  length   activation memory from 512 to 5,120 tokens in one row
  7b       QLoRA on Llama-2-7B's shape with random weights, which take 13 GB in the temporary folder
  quality  held-out loss after 100 LoRA steps on GSM8K, in each precision

A step is 2 rows of 512 random tokens unless stated. Each run is a process of its own, which gives both its
speed (over the steps after the first) and its peak resident memory. Tables have the median and the range.

Every run is appended to the results file as it ends. Running a part again adds rounds to it, as long as the
machine and the build of lathe are the same. Otherwise its figures start afresh.
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path

from harness import machine, report, results
from harness.parts import PARTS
from harness.results import Record
from harness.runner import Runner, UnavailableError, noting_failure

BUILD = Path(__file__).resolve().parents[1] / "build"
PEER_PACKAGES = ("torch", "transformers", "peft", "bitsandbytes")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="the parts to run, in this order")
    add("--rounds", type=at_least(1), default=3, help="runs of each side (default: 3)")
    add("--steps", type=at_least(2), default=6, help="steps in a timed run (default: 6)")
    add("--threads", type=at_least(1), help="(default: lathe's choice, and one for each core in PyTorch)")
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument(
        "--peer",
        choices=["fp32", "bf16", "fp32-compiled", "bf16-compiled"],
        help="PyTorch's variant (default: the faster of fp32 and, with bf16 instructions, bf16)",
    )
    peer.add_argument("--compile", action="store_true", help="also try each variant with torch.compile")
    add("--gsm8k", type=Path, metavar="FILE", help="(default: $LATHE_TEST_DATA/data/gsm8k-train.jsonl)")
    add("--lathe", type=Path, default=BUILD / "bin/lathe", metavar="FILE", help="(default: build/bin/lathe)")
    add("--lathe-flags", default="", metavar="TEXT", help="more options: --lathe-flags='--recompute none'")
    add("--results", type=Path, default=BUILD / "bench.jsonl", metavar="FILE", help="(build/bench.jsonl)")
    add("--report", action="store_true", help="run nothing, and print the tables of the results file")

    options = parser.parse_intermixed_args()
    options.lathe = options.lathe.absolute()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; the parts are {', '.join(PARTS)}")
    if options.report and options.parts:
        parser.error("--report runs no part")
    if options.gsm8k and not options.gsm8k.is_file():
        parser.error(f"there is no {options.gsm8k}")
    if options.report and not options.results.is_file():
        parser.error(f"there is no {options.results}")
    if not options.report and not os.access(options.lathe, os.X_OK):
        parser.error(f"there is no program {options.lathe}: run ./run build")
    return options


def describe_setup(options: argparse.Namespace) -> str:
    """Everything that must be equal for two runs to count towards one figure."""
    cap = os.environ.get("LATHE_MAX_ISA")
    lathe = [
        f"lathe build {machine.build_of(options.lathe)}",
        options.lathe_flags,
        f"LATHE_MAX_ISA={cap}" if cap else "",
    ]
    versions = [f"{name} {found.version}" for name in PEER_PACKAGES for found in distributions(name=name)]
    threads = options.threads or len(machine.physical_cores())
    return (
        f"{machine.processor_name()}, {threads} threads; {' '.join(filter(None, lathe))}; "
        f"{', '.join([*versions, 'tcmalloc'])}"
    )


def run_part(options: argparse.Namespace, setup: str, part: str) -> bool:
    """Returns whether every run succeeded."""
    with tempfile.TemporaryDirectory(prefix="lathe-bench-") as scratch:
        runner = Runner(options, setup, part, Path(scratch))
        record = Record(setup, part, side="")
        with noting_failure(record):
            try:
                PARTS[part](runner)
            except UnavailableError as reason:
                record.skipped = str(reason)
        if record.error or record.skipped:
            runner.save(record)
        return runner.failures == 0


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children and 13 GB of files go too
    outcomes = []
    try:
        if not options.report:
            setup = describe_setup(options)
            outcomes = [run_part(options, setup, part) for part in options.parts or PARTS]
    except KeyboardInterrupt:
        print(f"compare: stopped; the runs that ended are in {options.results}", file=sys.stderr)
        outcomes = [False]
    runs = results.read_current(options.results)
    print(report.markdown(runs))
    sys.exit(0 if all(outcomes) and not report.disagreements(runs) else 1)


if __name__ == "__main__":
    main()
