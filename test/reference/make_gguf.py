"""Writes test/fixtures/gguf with the gguf package: a file with every type of key and tensor that lathe
writes, and llama.cpp's name for each tensor of the tiny models.

Usage: python test/reference/make_gguf.py
"""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
OUTPUT = FIXTURES / "gguf"
MODELS = ("models/gpt2", "models/llama", "models/llama-untied")
FAMILIES = ("granite", "mistral", "mpt", "mpt-foundry", "qwen2")


def hard_values() -> Any:
    """(15, 32): noise, zeros, extremes of both signs, and values at and beside both block types' ties."""
    noise = np.random.default_rng(0).normal(size=(4, 32)) * np.array([[1], [0.02], [1e-6], [9000]])
    ties = [np.r_[127, np.arange(31) * 8 - 120.5], np.r_[-8, 8, np.arange(30) / 2 - 7.5]]
    rows = [*noise, np.zeros(32)]
    for row in np.array(ties, dtype=np.float32):
        rows += [row, -row, 0.3 * row, *(np.r_[row[0], np.nextafter(row[1:], to)] for to in (-200, 200))]
    return np.array(rows, dtype=np.float32)


def write_every_type() -> None:
    writer = gguf.GGUFWriter(OUTPUT / "every-type.gguf", "llama")
    writer.add_uint32("count", 4_000_000_000)
    writer.add_float32("real", 0.1)
    writer.add_bool("switch", True)
    writer.add_array("words", ["Ġthe", "", "日本"])
    writer.add_array("integers", [1, -2])
    writer.add_array("reals", [0.5])
    writer.add_tensor("vector", np.arange(3, dtype=np.float32))
    for name in ("f32", "f16", "bf16", "q8_0", "q4_0"):
        kind = gguf.GGMLQuantizationType[name.upper()]
        writer.add_tensor(name, gguf.quantize(hard_values(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensor_names(folder: Path) -> dict[str, str]:
    kind = json.loads((folder / "config.json").read_text())["model_type"].replace("mistral", "llama")
    table = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], 2)
    names = {}
    for file in sorted(folder.glob("*.safetensors")):
        data = file.read_bytes()
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        for name in sorted(header.keys() - {"__metadata__"}):
            names[name] = table.get_name(name, try_suffixes=(".weight", ".bias"))
    return names


def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    write_every_type()
    folders = [*MODELS, *(f"families/{family}" for family in FAMILIES)]
    lines = (f'"{folder}": {json.dumps(tensor_names(FIXTURES / folder))}' for folder in folders)
    (OUTPUT / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
