"""Writes test/fixtures/quantized: the codes of bitsandbytes and gguf, checkpoints that transformers
quantised, and QLoRA's losses and gradients on the tiny models of make_models.py.

Usage: python test/reference/make_quantized.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import torch
from bitsandbytes import functional as bnb
from peft import PeftModel
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

import torch_reference as reference
from make_models import OUTPUT as MODELS
from make_models import write_json
from torch_reference import Model, Row

OUTPUT = MODELS.parent / "quantized"
Q4_0 = gguf.GGMLQuantizationType.Q4_0


def ties() -> Any:
    """Values at and beside each boundary between two codes, at several scales, and in a short last block."""
    levels = bnb.get_4bit_type("nf4", device="cpu")
    at = (levels[:-1] + levels[1:]) / 2
    block = torch.cat([at, at.nextafter(at + 1), at.nextafter(at - 1), torch.arange(-7.5, 8.5) / 8])
    block = torch.cat([torch.tensor([1.0, -1.0, 0.0]), block])
    blocks = [scale * block for scale in (1.0, -1.0, 0.0, 3.0, 0.7, 1e-3, 41.0, 1e-30)]
    return torch.cat([*blocks, 0.7 * block[:49]])


def q4_0(values: Any) -> Any:
    """Blocks of 18 bytes. A short last block is padded with zeros."""
    padded = torch.nn.functional.pad(values.flatten().float(), (0, -values.numel() % 32))
    return gguf.quantize(padded.reshape(-1, 32).numpy(), Q4_0)


def packed(name: str, values: Any, **options: Any) -> dict[str, Any]:
    """A matrix as a checkpoint holds it."""
    codes, state = bnb.quantize_4bit(values, **options)
    return {name: codes} | {f"{name}.{key}": part.clone() for key, part in state.as_dict(packed=True).items()}


def write_codes() -> None:
    tensors = {}
    for name, values in {
        "normal": (0.02 * torch.randn(129, 131)).bfloat16(),  # two groups of scales, and an odd size
        "ties": ties()[None],
        "zeros": torch.zeros(3, 50),
        "single": torch.tensor([[-0.3]]),
    }.items():
        tensors[f"{name}.values"] = values
        tensors[f"{name}.q4_0"] = torch.from_numpy(q4_0(values))
        tensors |= packed(name, values, quant_type="nf4", compress_statistics=True)

    values = torch.randn(12, 50)
    for name, options in {
        "nf4_32": {"quant_type": "nf4", "blocksize": 32, "quant_storage": torch.float32},
        "fp4_256": {"quant_type": "fp4", "blocksize": 256, "compress_statistics": True},
    }.items():
        tensors |= packed(name, values, **options)
        tensors[f"{name}.values"] = bnb.dequantize_4bit(*bnb.quantize_4bit(values, **options))
    save_file(tensors, OUTPUT / "codes.safetensors")


@torch.no_grad()
def load_sym_int4(folder: Path) -> Model:
    """An fp32 model whose linear layers went through Q4_0 and back."""
    model = reference.load(folder)
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            rounded = torch.from_numpy(gguf.dequantize(q4_0(weight), Q4_0))
            weight.copy_(rounded.flatten()[: weight.numel()].view(weight.shape))
    return model


def qlora_values(model: Model, adapter: Path, rows: list[Row], gradients: Path | None) -> dict[str, float]:
    base_loss = reference.evaluate(model, rows)
    adapted = PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
    loss = reference.mean_loss(adapted, rows)
    if gradients:
        loss.backward()
        trained = {name: p.grad for name, p in adapted.named_parameters() if p.requires_grad}
        plain = {n.removeprefix("base_model.model.").replace(".default", ""): g for n, g in trained.items()}
        save_file(plain, gradients)
    return {"loss": base_loss, "adapter_loss": loss.item()}


def main() -> None:
    torch.set_num_threads(1)  # sums in one order, so that a rerun changes no file
    torch.manual_seed(0)
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    write_codes()

    rows = [json.loads(line) for line in (MODELS / "rows.jsonl").read_text().splitlines()]
    values = {}
    for name in ("llama", "gpt2"):
        adapter = MODELS / name / "reference/adapter"
        model = reference.load_4bit(MODELS / name)
        model.save_pretrained(OUTPUT / f"{name}-nf4")
        values[f"{name}-nf4"] = qlora_values(model, adapter, rows, OUTPUT / f"{name}-gradients.safetensors")
        values[f"{name}-sym_int4"] = qlora_values(load_sym_int4(MODELS / name), adapter, rows, None)

    # Every setting is the other way, and as the skipped modules do not name the head, that is quantised too.
    model = reference.load_4bit(
        MODELS / "llama-untied",
        bnb_4bit_quant_type="fp4",
        bnb_4bit_use_double_quant=False,
        bnb_4bit_quant_storage="bfloat16",
        llm_int8_skip_modules=["down_proj"],
    )
    model.save_pretrained(OUTPUT / "llama-untied-fp4", max_shard_size="60KB")
    values["llama-untied-fp4"] = qlora_values(model, MODELS / "llama-untied/reference/adapter", rows, None)
    write_json(OUTPUT / "values.json", values)


if __name__ == "__main__":
    main()
