"""Trains with transformers, PEFT and PyTorch in fp32, as the other side of compare.py.

It takes the same flags as `lathe train`, and writes the same metrics.jsonl.
"""

import argparse
import ctypes
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--method", required=True, choices=["full", "lora"])
    for flag in ("--data", "--output-dir"):
        parser.add_argument(flag, required=True, type=Path)
    for flag in ("--threads", "--max-steps", "--per-device-train-batch-size"):
        parser.add_argument(flag, required=True, type=int)
    for flag in ("--learning-rate", "--weight-decay", "--max-grad-norm"):
        parser.add_argument(flag, required=True, type=float)
    for flag in ("--lora-r", "--lora-alpha"):
        parser.add_argument(flag, type=int)
    return parser.parse_args()


def load_model(options: argparse.Namespace) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation="sdpa"
    )
    if options.method == "lora":
        config = LoraConfig(r=options.lora_r, lora_alpha=options.lora_alpha, target_modules="all-linear")
        model = get_peft_model(model, config)
    return model.eval()  # turns dropout off; gradients flow all the same


def main() -> None:
    options = parse_options()
    if not hasattr(ctypes.CDLL(None), "tc_malloc"):
        sys.exit("pytorch_peer: preload tcmalloc, without which PyTorch is slower and larger than it need be")
    torch.set_num_threads(options.threads)

    rows = [json.loads(line) for line in options.data.read_text().splitlines()]
    input_ids, labels = (
        torch.tensor([row[key] for row in rows]).split(options.per_device_train_batch_size)
        for key in ("input_ids", "labels")
    )
    model = load_model(options)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, lr=options.learning_rate, weight_decay=options.weight_decay, fused=True
    )

    options.output_dir.mkdir()
    with (options.output_dir / "metrics.jsonl").open("w") as metrics:
        for step in range(options.max_steps):
            start = time.perf_counter()
            loss = model(input_ids=input_ids[step], labels=labels[step], use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, options.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
            speed = input_ids[step].numel() / (time.perf_counter() - start)
            line = {"step": step + 1, "loss": loss.item(), "tokens_per_second": speed}
            print(json.dumps(line), file=metrics)


if __name__ == "__main__":
    main()
