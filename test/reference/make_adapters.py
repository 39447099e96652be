"""Writes test/fixtures/adapters: PEFT's adapters that reach the embeddings, the head or whole modules.

Usage: python test/reference/make_adapters.py (after make_families.py, whose models it adapts)
"""

import contextlib
import shutil
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

import torch_reference as reference
from make_models import OUTPUT as MODELS
from make_models import write_json
from torch_reference import Row

FIXTURES = MODELS.parent
OUTPUT = FIXTURES / "adapters"

TABLES = ["embed_tokens", "lm_head"]
# A family, its vocabulary (29 as it is stored), and PEFT's settings. qwen2 and mpt are tied.
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "tied-lora": ("qwen2", 29, {"target_modules": ["v_proj", *TABLES], "use_rslora": True}),
    "saved-head": ("qwen2", 29, {"modules_to_save": ["lm_head", "norm", "score"]}),
    "saved-tied": ("qwen2", 29, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved-block": ("mpt", 29, {"target_modules": ["Wqkv", "wte"], "modules_to_save": ["blocks.0.ffn"]}),
    "grown-saved": ("qwen2", 31, {"modules_to_save": TABLES, "ensure_weight_tying": True}),
    "grown-lora": ("mistral", 31, {"target_modules": ["v_proj", *TABLES]}),
    "grown-rows": ("qwen2", 31, {"trainable_token_indices": [29, 30]}),
    "cut": ("mistral", 27, {}),
}


def write_case(name: str, family: str, vocabulary: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns a row, with its loss and the norm of each gradient, in rising order."""
    torch.manual_seed(0)
    model = reference.load(f"families/{family}")
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    usual = {"task_type": "CAUSAL_LM", "r": 2, "lora_alpha": 3, "target_modules": ["v_proj"]}
    adapted = get_peft_model(model, LoraConfig(**usual | settings)).eval()
    trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
    with torch.no_grad():
        for parameter in trained:
            parameter += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(OUTPUT / name)
    (OUTPUT / name / "README.md").unlink()

    ids = [7 * place % vocabulary for place in range(vocabulary)]
    row: Row = {"input_ids": ids, "labels": ids}
    loss = reference.mean_loss(adapted, [row])
    loss.backward()
    norms = sorted(parameter.grad.norm().item() for parameter in trained)
    return {"family": family, "ids": ids, "loss": loss.item(), "gradient_norms": norms}


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    with contextlib.chdir(FIXTURES):  # an adapter names its base as it was loaded
        write_json(OUTPUT / "values.json", {name: write_case(name, *case) for name, case in CASES.items()})


if __name__ == "__main__":
    main()
