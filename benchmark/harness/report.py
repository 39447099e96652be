"""Markdown tables of the results. A figure that is missing shows as a dash."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from harness import parts
from harness.results import Runs

PEAK_SHARE_BAR = 0.75  # no speed target asks for more than this share of the FMA peak
EXACT_LOSS_TOLERANCE = 1e-3  # between two fp32 runs
ROUNDED_LOSS_TOLERANCE = 0.01  # relative, where either side has 16-bit or 4-bit numbers


@dataclass(frozen=True)
class Case:
    """Two sides of a part, and the targets for ours."""

    title: str
    part: str
    speed_target: float
    memory_target: float = math.nan
    ours: str = "lathe"
    theirs: str = "pytorch"

    def sides(self, runs: Runs) -> tuple[Runs, Runs]:
        part = runs.where(part=self.part)
        return part.where(side=self.ours), part.where(side=self.theirs).fastest_variant()


PYTORCH_CASES = (
    Case("SmolLM2-135M, LoRA", "lora", 1.8, 0.4),
    Case("SmolLM2-135M, full", "full", 1.4, 0.75),
    Case("GPT-2, full", "gpt2", 1.4, 0.75),
    Case("SmolLM2-135M, LoRA on GSM8K", "gsm8k", 2.5, 1 / 3),
    Case("SmolLM2-135M, QLoRA", "lora", 1, ours="qlora", theirs="bitsandbytes"),
)


def cell(value: float, form: str, unit: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{form}}{unit}"


def ratio(above: float, below: float) -> float:
    return above / below if below else math.nan


def speed_cell(runs: Runs) -> str:
    speeds = runs.values("tokens_per_second")
    spread = f" ({min(speeds):.0f}-{max(speeds):.0f})" if len(speeds) > 1 else ""
    return cell(runs.speed, ".0f" if runs.speed >= 20 else ".1f") + spread


def table(title: str, header: str, rows: list[list[str]]) -> str:
    if not rows:
        return ""
    rule = ["---"] + ["---:"] * header.count("|")
    lines = [f"| {' | '.join(cells)} |" for cells in ([header], rule, *rows)]
    return "\n".join([f"### {title}", "", *lines])


def fma_peak(part: Runs, precision: str) -> float:
    """Of that precision's arithmetic: from the microbenchmarks, or else from the MFU of lathe's runs."""
    measured = part.where(side="machine")
    if measured.values(f"{precision}_peak"):
        return measured.median(f"{precision}_peak")
    return part.where(side="lathe", variant=precision).median("peak_flops")


def compared(runs: Runs) -> Iterator[tuple[Case, Runs, Runs]]:
    for case in PYTORCH_CASES:
        ours, theirs = case.sides(runs)
        if ours or theirs:
            yield case, ours, theirs


def speed_table(runs: Runs) -> str:
    rows = []
    for case, ours, theirs in compared(runs):
        share = ours.median("flops_per_second") / fma_peak(runs.where(part=case.part), ours.variant)
        speed_up = ours.speed / theirs.speed
        rows.append(
            [
                case.title,
                f"{speed_cell(ours)}, {ours.variant}",
                f"{speed_cell(theirs)}, {theirs.variant}",
                cell(speed_up, ".2f", "×"),
                f"{case.speed_target}×",
                cell(speed_up * PEAK_SHARE_BAR / share, ".2f", "×"),
                cell(share, ".0%"),
                str(len(theirs)),
            ]
        )
    header = (
        "Work | lathe tokens/s | PyTorch tokens/s | Speed | Target"
        f" | At {PEAK_SHARE_BAR:.0%} of FMA peak | Share of FMA peak | Rounds"
    )
    return table("Speed against PyTorch", header, rows)


def memory_table(runs: Runs) -> str:
    rows = [
        [
            case.title,
            *(cell(side.gib, ".2f") for side in (ours, theirs)),
            *(cell(share, ".0%") for share in (ours.gib / theirs.gib, case.memory_target)),
            *(cell(side.median("first_loss"), ".4f") for side in (ours, theirs)),
        ]
        for case, ours, theirs in compared(runs)
    ]
    header = "Work | lathe GiB | PyTorch GiB | Memory | Target | lathe's first loss | PyTorch's"
    return table("Peak memory and loss in the same runs", header, rows)


def narrow_table(runs: Runs) -> str:
    lora = runs.where(part="lora")
    default = lora.where(side="lathe")
    pairs = {
        "QLoRA against LoRA": (lora.where(side="qlora"), default),
        "bf16 without bf16 instructions, against fp32": (
            lora.where(side="widened bf16"),
            lora.where(side="fp32") or default,
        ),
    }
    rows = [
        [title, speed_cell(ours), speed_cell(base), cell(ours.speed / base.speed, ".2f", "×"), "0.9×"]
        + [cell(side.gib, ".2f") for side in (ours, base)]
        for title, (ours, base) in pairs.items()
        if ours
    ]
    header = "SmolLM2-135M | Tokens/s | Against | Speed | Target | GiB | Against"
    return table("Narrow weights", header, rows)


def gemm_table(runs: Runs) -> str:
    rows = []
    cases = [(case.title, case.part, case.ours) for case in PYTORCH_CASES]
    cases += [(PYTORCH_CASES[0].title, "lora", side) for side in ("fp32", "widened bf16")]
    for title, name, side in cases:
        part = runs.where(part=name)
        ours, machine = part.where(side=side), part.where(side="machine")
        arithmetic = "fp32" if side == "widened bf16" else ours.variant
        best = machine.median(f"{arithmetic}_gemm")
        executed = ours.median("executed_flops_per_second")
        rates = (cell(rate / 1e9, ".0f") for rate in (executed, best, fma_peak(part, arithmetic)))
        if ours:
            precision = side if side == "widened bf16" else ours.variant
            rows.append([f"{title}, {precision}", *rates, cell(executed / best, ".0%")])
    header = "Work | Executed GFLOP/s | Best large GEMM | FMA peak | Share of that GEMM"
    return table("A whole step against the best GEMM (target in fp32: 80%)", header, rows)


def scaling_table(runs: Runs) -> str:
    part = runs.where(part="scaling")
    together = part.where(side="two threads")
    apart = [part.where(side=f"{which} of two runs") for which in ("first", "second")]
    row = [
        speed_cell(together),
        " + ".join(map(speed_cell, apart)),
        cell(together.speed / sum(side.speed for side in apart), ".1%"),
        cell(part.median("serial_share"), ".2%"),
    ]
    header = "Two threads, tokens/s | Two one-thread runs at once | Share (target: 92%) | Serial (under 1%)"
    return table("Scaling of SmolLM2-135M with LoRA", header, [row] if together else [])


RANK_CASES = tuple(
    Case(name.upper(), "ranks", 1.3, ours=name, theirs=f"pytorch {name}") for name in parts.PARALLELISMS
)


def ranks_table(runs: Runs) -> str:
    apart = [runs.where(part="ranks", side=f"{which} of two runs") for which in ("first", "second")]
    rows = []
    for case, target in zip(RANK_CASES, ("90%", "82%"), strict=True):
        ours, theirs = case.sides(runs)
        row = [case.title, f"{speed_cell(ours)}, {ours.variant}", " + ".join(map(speed_cell, apart))]
        row += [cell(ours.speed / sum(side.speed for side in apart), ".1%"), target]
        row += [f"{speed_cell(theirs)}, {theirs.variant}", cell(ours.speed / theirs.speed, ".2f", "×")]
        rows += [[*row, f"{case.speed_target}×"]] if ours else []
    header = "Two ranks | Tokens/s | Two runs at once | Share | Target | PyTorch on gloo | Speed | Target"
    return table("SmolLM2-135M, every weight, one thread on each rank", header, rows)


def plan_cells(runs: Runs) -> list[str]:
    planned = runs.median("planned_bytes") / 2**30
    return [cell(planned, ".3f"), cell(runs.gib, ".3f"), cell(planned / runs.gib - 1, "+.1%")]


def plan_table(runs: Runs) -> str:
    rows = [
        [f"{method}, {precision}", *plan_cells(found)]
        for method, precision in product(parts.METHODS, parts.PRECISIONS)
        if (found := parts.runs_of(runs, method, precision))
    ]
    header = "SmolLM2-135M | Planned GiB | Measured GiB | Error"
    return table("Planned and measured peak (target: within 10%)", header, rows)


def length_table(runs: Runs) -> str:
    part = runs.where(part="length")

    def above_base(tokens: int, figure: str) -> float:
        peak, base = (part.where(side=str(count)).median(figure) for count in (tokens, parts.BASE_LENGTH))
        return (peak - base) / 2**20

    rows = []
    for tokens in parts.LENGTHS if part else ():
        row = [str(tokens), f"{tokens / parts.LENGTHS[0]:.0f}×"]
        for figure in ("planned_bytes", "peak_bytes"):
            size, first = above_base(tokens, figure), above_base(parts.LENGTHS[0], figure)
            row += [cell(size, ".0f"), cell(ratio(size, first), ".1f", "×")]
        rows.append(row)
    title = (
        f"Activation memory: the peak above that of {parts.BASE_LENGTH} tokens "
        f"(SmolLM2's shape with {parts.SHALLOW_SMOLLM2.num_hidden_layers} layers, LoRA)"
    )
    return table(title, "Tokens in one row | Length | Planned MiB | Growth | Measured MiB | Growth", rows)


def llama2_table(runs: Runs) -> str:
    ours = runs.where(part="7b", side="lathe")
    rows = [[ours.variant, speed_cell(ours), *plan_cells(ours)]] if ours else []
    header = "Precision | Tokens/s | Planned GiB | Measured GiB (target: 6) | Error"
    return table("Llama-2-7B's shape, random weights, QLoRA, 2 × 256 tokens", header, rows)


def quality_table(runs: Runs) -> str:
    part = runs.where(part="quality")
    exact = part.where(side="fp32").median("eval_loss")
    rows = [
        [
            precision,
            *(cell(ours.median(figure), ".4f") for figure in ("eval_loss_before", "eval_loss")),
            cell(ours.median("eval_loss") / exact - 1, "+.2%"),
        ]
        for precision in parts.PRECISIONS
        if (ours := part.where(side=precision))
    ]
    title = f"Loss on {parts.HELD_OUT_ROWS} held-out GSM8K rows, {parts.QUALITY_STEPS} LoRA steps of one row"
    return table(title, "Precision | Before | After | Against fp32 (target: within 1%)", rows)


def disagreements(runs: Runs) -> list[str]:
    """Speeds can be compared only if the two sides compute the same loss."""
    found = []
    for case in (*PYTORCH_CASES, *RANK_CASES):
        ours, theirs = case.sides(runs)
        if not (ours.values("first_loss") and theirs.values("first_loss")):
            continue
        losses = ours.median("first_loss"), theirs.median("first_loss")
        is_exact = case.ours != "qlora" and ours.variant == "fp32" and theirs.variant.startswith("fp32")
        tolerance = EXACT_LOSS_TOLERANCE if is_exact else ROUNDED_LOSS_TOLERANCE * losses[1]
        if not abs(losses[0] - losses[1]) <= tolerance:  # which a NaN fails too
            found.append(f"**{case.title}: the sides do different work.** Their first losses are {losses}.")
    return found


def notes(runs: Runs) -> str:
    lines = disagreements(runs)
    for run in runs:
        if (run.error or run.skipped) and runs.is_last_try(run):
            outcome = f"**failed**, {run.error}" if run.error else f"skipped: {run.skipped}"
            lines.append(f"{', '.join(filter(None, (run.part, run.side, run.variant)))}: {outcome}")
    for setup in dict.fromkeys(run.setup for run in runs):
        lines.append(f"{', '.join(dict.fromkeys(run.part for run in runs.where(setup=setup)))}: {setup}.")
    return "\n".join(f"- {line}" for line in lines)


def markdown(runs: Runs) -> str:
    sections = (
        speed_table,
        memory_table,
        narrow_table,
        gemm_table,
        scaling_table,
        ranks_table,
        plan_table,
        length_table,
        llama2_table,
        quality_table,
        notes,
    )
    return "\n\n".join(filter(None, (section(runs) for section in sections)))
