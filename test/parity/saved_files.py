"""What several parity tests read."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def read_rows(name="rows.jsonl"):
    return [json.loads(line) for line in (FIXTURES / "families" / name).read_text().splitlines()]


def load_whole(folder):
    """Loads a model that must have no missing or unexpected key."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model
