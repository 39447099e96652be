"""Writes test/fixtures/optim/groups.json: training with PyTorch's parameter groups and frozen weights.

Usage: python test/reference/make_parameter_groups.py
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import get_cosine_schedule_with_warmup

import torch_reference as reference
from torch_reference import MAX_GRAD_NORM, ROWS_PER_STEP, WEIGHT_DECAY, Model, Row

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
STEPS = 6
WARMUP_STEPS = 2

# Each function says by hand what its patterns should mean: a parameter's peak rate, or None if it is frozen.
RateOf = Callable[[str], float | None]


def llama_rate(name: str) -> float | None:
    if name.startswith("model.layers.0.") and ".mlp." not in name:
        return None
    if name == "model.embed_tokens.weight":  # tied to lm_head
        return 1e-4
    return 1e-2 if "norm" in name else 1e-3


def gpt2_rate(name: str) -> float | None:
    if name in ("transformer.wte.weight", "transformer.wpe.weight"):
        return None
    return 5e-3 if name.endswith(".bias") or name.startswith("transformer.h.1.") else 0.0


def lora_rate(name: str) -> float | None:
    if "lora_" not in name or ".self_attn." in name:
        return None
    return 1.6e-2 if "lora_B" in name else 1e-3


def train(model: Model, rows: list[Row], rate_of: RateOf) -> dict[str, Any]:
    """Each step's loss and gradient norm, and how far each parameter has moved at the end."""
    start = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    groups = []
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(rate_of(name) is not None)
        if parameter.requires_grad:
            decay = WEIGHT_DECAY if parameter.dim() > 1 else 0.0
            groups.append({"params": [parameter], "lr": rate_of(name), "weight_decay": decay})
    optimizer = torch.optim.AdamW(groups)
    schedule = get_cosine_schedule_with_warmup(optimizer, WARMUP_STEPS, STEPS)
    losses, norms = [], []
    for step in range(STEPS):
        first = step * ROWS_PER_STEP % len(rows)
        loss = reference.mean_loss(model, rows[first : first + ROWS_PER_STEP])
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM).item())
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    moved = {
        name.replace(".default.", "."): (parameter - start[name]).norm().item()
        for name, parameter in model.named_parameters()
        if "lora_" in name or not isinstance(model, PeftModel)
    }
    return {"loss": losses, "grad_norm": norms, "moved": moved}


def main() -> None:
    torch.set_num_threads(1)
    models = FIXTURES / "models"
    rows = [json.loads(line) for line in (models / "rows.jsonl").read_text().splitlines()]
    shared = {
        "max_steps": STEPS,
        "warmup_steps": WARMUP_STEPS,
        "lr_scheduler_type": "cosine",
        "per_device_train_batch_size": ROWS_PER_STEP,
        "weight_decay": WEIGHT_DECAY,
        "shuffle": False,
        "precision": "fp32",
    }
    cases: list[tuple[RateOf, dict[str, Any]]] = [
        (
            llama_rate,
            {
                "model": "llama",
                "learning_rate": 1e-3,
                "freeze": ["layers.0", "!mlp"],
                "learning_rates": {"*norm": 1e-2, "lm_head": 1e-4},
            },
        ),
        (
            gpt2_rate,
            {"model": "gpt2", "learning_rate": 0, "freeze": "w?e", "learning_rates": "h.1=5e-3, bias=5e-3"},
        ),
        (
            lora_rate,
            {
                "model": "llama",
                "adapter": "llama/reference/adapter",
                "learning_rate": 1e-3,
                "freeze": ["self_attn"],
                "learning_rates": ["lora_B=1.6e-2"],
            },
        ),
    ]
    lines = []
    for rate_of, config in cases:
        model = reference.load(models / config["model"])
        if "adapter" in config:
            model = PeftModel.from_pretrained(model, models / config["adapter"]).eval()
        lines.append(json.dumps({"config": shared | config} | train(model, rows, rate_of)))
    (FIXTURES / "optim").mkdir(exist_ok=True)
    (FIXTURES / "optim" / "groups.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
