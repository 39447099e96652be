"""Writes test/fixtures/safetensors with the safetensors library.

lathe must read these files, and must write floats.safetensors byte for byte.
"""

from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "safetensors"

# Ties, a subnormal of fp16, and a value too large for it. test/io/safetensors_test.cpp has the same list.
VALUES = torch.tensor([0.0, -1.5, 0.1, 1.00390625, 1.01171875, 1.00048828125, 1e-6, 70000.0])


def main() -> None:
    (FOLDER / "sharded").mkdir(parents=True, exist_ok=True)
    floats = {
        "empty": torch.zeros(0, 3),
        "f32": VALUES.reshape(2, 4),
        "scalar": torch.tensor(7.0),
        "bf16": VALUES.to(torch.bfloat16).reshape(4, 2),
        "f16": VALUES.to(torch.float16),
    }
    save_file(floats, FOLDER / "floats.safetensors", metadata={"format": "pt"})

    mixed = {
        "bf16_widened": VALUES.to(torch.bfloat16).float(),
        "f16_widened": VALUES.to(torch.float16).float(),
        "mask": torch.ones(3, dtype=torch.bool),
        "positions": torch.arange(3),
    }
    save_file(mixed, FOLDER / "mixed.safetensors")

    layers = {f"layers.{i}.weight": torch.full((2, 2), float(i)) for i in range(3)}
    save_torch_state_dict(layers, FOLDER / "sharded", max_shard_size=32)


if __name__ == "__main__":
    main()
