"""Turns what the programs write into named figures."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

Step = dict[str, float]


def steps_of(output: Path) -> list[Step]:
    metrics = output / "metrics.jsonl"
    return [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.exists() else []


def of_training(output: Path) -> dict[str, float]:
    """From as many steps as ended. The first is never timed, as it touches the memory and may compile."""
    steps, profile = steps_of(output), output / "profile.json"
    if not steps:
        return {}
    figures = {"steps": len(steps), "first_loss": steps[0]["loss"]}
    if len(steps) > 1:
        figures |= rates(steps[1:])
    if "eval_loss" in steps[-1]:
        figures["eval_loss"] = steps[-1]["eval_loss"]
    if profile.exists():
        times = json.loads(profile.read_text())
        figures["serial_share"] = times["serial_seconds"] / times["seconds"]
    return figures


def rates(steps: list[Step]) -> dict[str, float]:
    """Steps of one size give their median. Steps of several sizes give their total over their total time."""
    seconds = [step["tokens"] / step["tokens_per_second"] for step in steps]

    def per_second(amount: Callable[[Step], float]) -> float:
        if len({step["tokens"] for step in steps}) > 1:
            return sum(map(amount, steps)) / sum(seconds)
        return median(amount(step) / time for step, time in zip(steps, seconds, strict=True))

    figures = {"tokens_per_second": per_second(lambda step: step["tokens"])}
    if "flops" in steps[0]:
        figures["flops_per_second"] = per_second(lambda step: step["flops"])
        figures["executed_flops_per_second"] = per_second(lambda step: step["executed_flops"])
    if steps[-1].get("mfu"):  # the last, as a peak that was measured too low rises during a run
        figures["peak_flops"] = steps[-1]["flops"] / seconds[-1] / steps[-1]["mfu"]
    return figures


def of_log(text: str) -> dict[str, float]:
    match = re.search(r"held-out loss before training: ([\d.]+)", text)
    return {"eval_loss_before": float(match[1])} if match else {}


def of_large_gemms(report: dict[str, Any]) -> dict[str, float]:
    """From lathe_microbenchmarks' JSON: each precision's peak and best rate."""
    figures: dict[str, float] = {}
    for entry in report["benchmarks"]:
        precision = entry["name"].split("/")[1]
        figures[f"{precision}_gemm"] = max(figures.get(f"{precision}_gemm", 0), entry["FLOP/s"])
        figures[f"{precision}_peak"] = entry["FLOP/s"] / (entry["%peak"] / 100)
    return figures
