"""Writes test/fixtures/sampling.json: what transformers' logits processors make of some rows of logits."""

import json
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "sampling.json"

# Temperature, top_k and top_p, where 0 and 1 keep all.
SETTINGS = [
    (1.0, 0, 1.0),
    (0.5, 0, 1.0),
    (3.0, 0, 1.0),
    (1.0, 1, 1.0),
    (0.7, 5, 1.0),
    (1.0, 100, 1.0),
    (1.0, 0, 1e-6),
    (1.0, 0, 0.5),
    (0.6, 0, 0.91),
    (2.0, 0, 0.91),
    (1.0, 0, 0.999),
    (1.5, 7, 0.77),
    (0.8, 3, 0.5),
]
WIDE_SETTINGS = [(1.0, 50, 1.0), (0.7, 0, 0.9), (1.0, 0, 0.5), (1.3, 2000, 0.95)]
WIDE_VOCABULARY = 151_936


def processed(logits: torch.Tensor, temperature: float, top_k: int, top_p: float) -> torch.Tensor:
    """The processors that `generate` would choose, in its order."""
    scores: Any = logits[None]
    unused: Any = None
    scores = TemperatureLogitsWarper(temperature)(unused, scores)
    if top_k != 0:
        scores = TopKLogitsWarper(top_k)(unused, scores)
    if top_p < 1:
        scores = TopPLogitsWarper(top_p)(unused, scores)
    result: torch.Tensor = scores[0].double().softmax(-1)
    return result


def probabilities(logits: torch.Tensor, temperature: float, top_k: int, top_p: float) -> torch.Tensor:
    """Top-p's sort leaves open which of some equal logits stay. This takes the stable order."""
    with mock.patch("torch.sort", partial(torch.sort, stable=True)):
        stable = processed(logits, temperature, top_k, top_p)
    unstable = processed(logits, temperature, top_k, top_p)
    assert torch.equal(logits[stable > 0].sort().values, logits[unstable > 0].sort().values)
    return stable


def wide_logits() -> torch.Tensor:
    """Exact in fp32, with many ties. test/train/sampling_test.cpp has the same formula."""
    ids = torch.arange(WIDE_VOCABULARY)
    first, second, third = ids * 7919 % 509, ids * 104729 % 503, ids * 1299709 % 499
    return (first + second + third).float() / 32 - 24


def main() -> None:
    torch.manual_seed(0)
    rows = {
        "spread": (torch.randn(37) * 2).round(decimals=3),
        "tied": torch.randint(-3, 3, (23,)).float(),
        "flat": torch.tensor([0.0, -0.0] * 4),
        "far": torch.tensor([-1000.0, -1001.5, -999.25, -1003.0, -1040.0]),
        "single": torch.tensor([3.0]),
    }
    cases = [
        {
            "row": name,
            "settings": settings,
            "probabilities": [float(f"{p:.5g}") for p in probabilities(logits, *settings).tolist()],
        }
        for name, logits in rows.items()
        for settings in SETTINGS
    ]
    wide = []
    for settings in WIDE_SETTINGS:
        kept = probabilities(wide_logits(), *settings).nonzero()
        wide.append({"settings": settings, "kept": len(kept), "sum_of_ids": int(kept.sum())})

    logits_of = {name: [round(z, 3) for z in logits.tolist()] for name, logits in rows.items()}
    lines = ",\n".join(json.dumps(case) for case in cases)
    OUTPUT.write_text(
        f'{{"rows": {json.dumps(logits_of)},\n"wide": {json.dumps(wide)},\n"cases": [\n{lines}\n]}}\n'
    )


if __name__ == "__main__":
    main()
