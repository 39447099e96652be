"""Trains one model with each optimizer at three learning rates, and compares each at its best.

It prints a Markdown table and draws a plot. A run that has ended is not repeated with the same build, so the
same command takes up an interrupted experiment. Options that it does not know go to `lathe train`.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from harness import figures, machine
from harness.process import Process, ProgramError, output_of
from harness.runner import spell

# Each optimizer's colour, and dashes that keep it visible where it lies on another.
LINES = {
    "adamw": ("#2f81f7", "-"),
    "adamw_16bit": ("#3fb950", "--"),
    "adamw_8bit": ("#d29922", ":"),
    "adafactor": ("#db61a2", "-."),
}
SMOOTHING = 10  # steps


@dataclass
class Run:
    optim: str
    rate: float
    experiment: list[str]  # the other arguments, the processor and the build: runs are shared only within one
    losses: list[float]
    loss_before: float | None
    held_out_loss: float
    tokens_per_second: float
    peak_bytes: int
    state_bytes: int


def experiment_of(lathe: Path, arguments: list[str]) -> list[str]:
    return [*arguments, machine.processor_name(), machine.build_of(lathe)]


def train(lathe: Path, optim: str, rate: float, arguments: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "out"
        words = arguments + spell({"optim": optim, "learning_rate": rate, "output_dir": folder})
        plan = json.loads(output_of([str(lathe), "plan", *words, "--json"]))
        with Process([str(lathe), "train", *words], {}, (), Path(scratch) / "log") as process:
            peak_bytes = process.peak_bytes()
            process.check()
        steps = figures.steps_of(folder)
    return Run(
        optim,
        rate,
        experiment_of(lathe, arguments),
        losses=[step["loss"] for step in steps],
        loss_before=steps[0].get("eval_loss_before"),
        held_out_loss=steps[-1]["eval_loss"],
        tokens_per_second=median(step["tokens_per_second"] for step in steps),
        peak_bytes=peak_bytes,
        state_bytes=plan["memory"]["optimizer"],
    )


def run_all(options: argparse.Namespace, arguments: list[str]) -> list[Run]:
    """The optimizers take turns, so that a machine whose speed drifts favours none."""
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    experiment = experiment_of(options.lathe, arguments)
    earlier = [Run(**run) for run in map(json.loads, lines) if run.get("experiment") == experiment]
    known = {(run.optim, run.rate): run for run in earlier}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    runs = []
    for rate in sorted(options.rates):
        for optim in options.optimizers:
            run = known.get((optim, rate))
            if run is None:
                run = train(options.lathe, optim, rate, arguments)
                with options.results.open("a") as file:
                    print(json.dumps(asdict(run)), file=file)
            print(f"{optim} at {rate_text(rate)}: held-out loss {run.held_out_loss:.4f}", file=sys.stderr)
            runs.append(run)
    return runs


def rate_text(rate: float) -> str:
    digits, exponent = f"{rate:.2e}".split("e")
    return f"{float(digits):g}e{int(exponent)}"


def by_optimizer(runs: list[Run]) -> dict[str, list[Run]]:
    return {
        optim: [run for run in runs if run.optim == optim] for optim in dict.fromkeys(r.optim for r in runs)
    }


def best_of(runs: list[Run]) -> Run:
    return min(runs, key=lambda run: run.held_out_loss)


def table(runs: list[Run]) -> str:
    """The best loss of each row is bold. Memory is the most of its runs, and speed their median."""
    rates = [f"Loss at {rate_text(rate)}" for rate in sorted({run.rate for run in runs})]
    titles = ["Optimizer", *rates, "State, MiB", "Peak memory, MiB", "Tokens/s"]
    rows = [titles, ["---"] + ["---:"] * (len(titles) - 1)]
    for optim, own in by_optimizer(runs).items():
        rows.append(
            [
                f"`{optim}`",
                *(
                    ("**{:.4f}**" if run is best_of(own) else "{:.4f}").format(run.held_out_loss)
                    for run in own
                ),
                f"{own[0].state_bytes / 2**20:,.1f}",
                f"{max(run.peak_bytes for run in own) / 2**20:,.0f}",
                f"{median(run.tokens_per_second for run in own):,.0f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_panels(runs: list[Run], curves: Any, rates: Any, memory: Any) -> None:
    for optim, own in by_optimizer(runs).items():
        colour, dashes = LINES[optim]
        best = best_of(own)
        steps = range(min(SMOOTHING, len(best.losses)), len(best.losses) + 1)
        smooth = [fmean(best.losses[max(step - SMOOTHING, 0) : step]) for step in steps]
        curves.plot(steps, smooth, dashes, color=colour, label=f"{optim} at {rate_text(best.rate)}")
        places = [math.log10(run.rate) for run in own]
        rates.plot(places, [run.held_out_loss for run in own], dashes, color=colour, marker="o", markersize=4)
        rates.set_xticks(places, [rate_text(run.rate) for run in own])
        bar = memory.barh(optim, max(run.peak_bytes for run in own) / 2**20, 0.6, color=colour)
        memory.bar_label(bar, fmt="{:,.0f}", padding=3)
    curves.set_xlabel("Step")
    rates.set_xlabel("Peak learning rate")
    memory.invert_yaxis()
    memory.set_xticks([])
    memory.margins(x=0.3)
    memory.spines["bottom"].set_visible(False)


def draw(runs: list[Run], picture: Path) -> None:
    # Only now: a run's peak memory is never reported below this program's own.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from plot import INK, STYLE

    inked = dict.fromkeys(["axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], INK)
    with rc_context(STYLE | inked):
        figure = Figure(figsize=(9.6, 3.4), layout="constrained")
        panels = figure.subplots(1, 3, width_ratios=[3, 2, 1.6])
        titles = [f"Training loss, mean of {SMOOTHING} steps", "Held-out loss", "Peak memory, MiB"]
        for panel, title in zip(panels, titles, strict=True):
            panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
            panel.spines[["top", "right"]].set_visible(False)
        draw_panels(runs, *panels)
        figure.legend(loc="outside lower center", ncols=len(LINES), frameon=False)
        figure.savefig(picture, transparent=True, dpi=150, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="plain text, which is cut into rows")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hub name or a folder")
    parser.add_argument("--lathe", type=Path, default=Path("build/bin/lathe"), help="the command")
    parser.add_argument("--optimizers", nargs="+", choices=LINES, default=list(LINES), help="to compare")
    parser.add_argument("--rates", nargs="+", type=float, default=[3e-5, 1e-4, 3e-4], help="peak rates")
    parser.add_argument("--steps", type=int, default=100, help="in a run")
    parser.add_argument("--tokens", type=int, default=128, help="in a row; a step has one")
    parser.add_argument("--held-out", type=int, default=24, help="rows")
    parser.add_argument("--results", type=Path, default=Path("build/optimizers.jsonl"), help="a line a run")
    parser.add_argument("--picture", type=Path, default=Path("build/optimizers.svg"), help=".svg or .png")
    options, others = parser.parse_known_args()
    if (program := shutil.which(options.lathe)) is None:
        parser.error(f"{options.lathe} is not a program; build it with ./run build, or give --lathe")
    options.lathe = Path(program)

    flags: dict[str, object] = {
        "model": options.model,
        "data": options.data,
        "method": "full",
        "packing": True,
        "max_length": options.tokens,
        "per_device_train_batch_size": 1,
        "max_steps": options.steps,
        "warmup_ratio": 0.1,
        "val_set_size": options.held_out,
    }
    try:
        runs = run_all(options, spell(flags) + others)
    except ProgramError as error:
        sys.exit(f"lathe failed with {error}")
    print(table(runs))
    if runs[0].loss_before is not None:
        print(f"\nHeld-out loss before training: {runs[0].loss_before:.4f}")
    print(f"\nOn {len(machine.physical_cores())} cores of {machine.processor_name()}")
    draw(runs, options.picture)


if __name__ == "__main__":
    main()
