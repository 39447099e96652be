"""Draws the speed and peak memory of lathe beside PyTorch's, from the results file of compare.py."""

import argparse
import math
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from harness import results
from harness.report import compared
from harness.results import Runs

# Middle tones on no background, which read on light and dark pages alike.
INK = "#7a828c"
COLOURS = {"lathe": "#2f81f7", "PyTorch": "#9aa3ad"}
STYLE = {
    "font.size": 10,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "lathe",  # the same figures give the same file
}
BAR = 0.36


def draw_panel(axes: Any, title: str, pairs: list[tuple[float, float]], form: str, ratio_form: str) -> None:
    """A pair of bars for each case. lathe's label has its ratio to PyTorch."""
    for side, (name, colour) in enumerate(COLOURS.items()):
        places = [case + (side - 0.5) * BAR for case in range(len(pairs))]
        bars = axes.barh(places, [pair[side] for pair in pairs], BAR * 0.92, color=colour, label=name)
        labels = [form.format(pair[side]) for pair in pairs]
        if name == "lathe":
            ratios = (ratio_form.format(ours / theirs) for ours, theirs in pairs)
            labels = [f"{label}  ({ratio})" for label, ratio in zip(labels, ratios, strict=True)]
        axes.bar_label(bars, labels, padding=4, fontsize=9, color=colour if name == "lathe" else INK)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xlim(0, 1.35 * max(map(max, pairs)))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(cases: list[tuple[str, Runs, Runs]]) -> Any:
    figure = Figure(figsize=(8.6, 0.9 + 0.52 * len(cases)), layout="constrained")
    speed, memory = figure.subplots(1, 2, sharey=True)
    speeds = [(ours.speed, theirs.speed) for _, ours, theirs in cases]
    peaks = [(ours.gib, theirs.gib) for _, ours, theirs in cases]
    draw_panel(speed, "Tokens per second", speeds, "{:.0f}", "{:.2f}×")
    draw_panel(memory, "Peak memory, GiB", peaks, "{:.2f}", "{:.0%}")
    speed.set_yticks(range(len(cases)), [title for title, _, _ in cases])
    speed.invert_yaxis()
    figure.legend(*speed.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="such as build/bench.jsonl")
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    options = parser.parse_args()

    cases = [
        (case.title, ours, theirs)
        for case, ours, theirs in compared(results.read_current(options.results))
        if math.isfinite(ours.speed + theirs.speed + ours.gib + theirs.gib)
    ]
    if not cases:
        parser.error(f"{options.results} has no case that both lathe and PyTorch ran")
    with rc_context(STYLE):
        draw(cases).savefig(options.picture, transparent=True, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
