"""The loss, greedy decoding and training loop of transformers and PyTorch, which lathe must reproduce."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, get_cosine_schedule_with_warmup

Model = Any  # a transformers model, or a PEFT wrapper around one

HUB_MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
IGNORED = -100

STEPS = 20
ROWS_PER_STEP = 2
WARMUP_STEPS = 3
WEIGHT_DECAY = 0.1
MAX_GRAD_NORM = 1.0


class Row(TypedDict):
    input_ids: list[int]
    labels: list[int]  # unshifted


def load(name_or_folder: str | Path) -> Model:
    """Loads a model in fp32. It stays in evaluation mode even while it trains, so dropout is off."""
    return AutoModelForCausalLM.from_pretrained(name_or_folder, dtype=torch.float32).eval()


def load_4bit(name_or_folder: str | Path, **changes: Any) -> Model:
    """The same, with QLoRA's settings of bitsandbytes: NF4 and double quantisation."""
    settings = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    model = AutoModelForCausalLM.from_pretrained(
        name_or_folder,
        dtype=torch.float32,
        device_map="cpu",
        quantization_config=BitsAndBytesConfig(**settings | changes),
    )
    for layer in model.modules():
        # Where it can, bitsandbytes would repack the weights for a bf16 kernel that has no backward pass.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    return model.eval()


def add_lora(model: Model, rank: int, alpha: int, b_std: float) -> Model:
    """Adapts every linear layer but the head. B is random, not zero, so that A matters from the start."""
    transposed = model.config.model_type == "gpt2"
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        target_modules="all-linear",
        fan_in_fan_out=transposed,
    )
    adapted = get_peft_model(model, config).eval()
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=b_std)
    return adapted


def count_targets(rows: Sequence[Row]) -> int:
    return sum(label != IGNORED for row in rows for label in row["labels"][1:])


def mean_loss(model: Model, rows: Sequence[Row]) -> Any:
    """The mean over all target tokens, from one right-padded batch and the model's own loss."""

    def padded(sequences: list[list[int]], filler: int) -> Any:
        width = max(map(len, sequences))
        return torch.tensor([sequence + [filler] * (width - len(sequence)) for sequence in sequences])

    return model(
        input_ids=padded([row["input_ids"] for row in rows], 0),
        attention_mask=padded([[1] * len(row["input_ids"]) for row in rows], 0),
        labels=padded([row["labels"] for row in rows], IGNORED),
        use_cache=False,
    ).loss


@torch.no_grad()
def evaluate(model: Model, rows: Sequence[Row]) -> float:
    """The same mean as `mean_loss`, a row at a time to bound memory."""
    return sum(mean_loss(model, [row]).item() * count_targets([row]) for row in rows) / count_targets(rows)


@torch.no_grad()
def greedy(model: Model, prompt_ids: list[int], count: int) -> list[int]:
    """The `count` likeliest next tokens. No token stops it, and no cache is used."""
    ids = list(prompt_ids)
    for _ in range(count):
        best = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].topk(2)
        if best.values[0] - best.values[1] < 1e-3:
            raise ValueError("two tokens are so close that rounding could pick either: change the prompt")
        ids.append(best.indices[0].item())
    return ids[len(prompt_ids) :]


def train(model: Model, rows: Sequence[Row], learning_rate: float) -> dict[str, list[float]]:
    """Runs AdamW over the rows in order, cycling. Returns what each step saw and the rate that it used."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},  # biases and norms
    ]
    optimizer = torch.optim.AdamW(groups, lr=learning_rate, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, WARMUP_STEPS, STEPS)
    history: dict[str, list[float]] = {"loss": [], "grad_norm": [], "learning_rate": []}
    for step in range(STEPS):
        first = step * ROWS_PER_STEP % len(rows)
        loss = mean_loss(model, rows[first : first + ROWS_PER_STEP])
        loss.backward()
        history["loss"].append(loss.item())
        history["grad_norm"].append(torch.nn.utils.clip_grad_norm_(parameters, MAX_GRAD_NORM).item())
        history["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return history
