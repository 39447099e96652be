"""Writes the fuzz targets' first inputs, made from test/fixtures, into FOLDER/TARGET.

Usage: make_seeds.py FOLDER
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_json(name):
    return json.loads((FIXTURES / name).read_text("utf-8"))


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    merged = base | {key: merge_patch(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def safetensors() -> Iterator[bytes]:
    for path in sorted((FIXTURES / "safetensors").rglob("*.safetensors")):
        yield from (path.read_bytes(), path.read_bytes()[8:])


def jinja() -> Iterator[bytes]:
    yield from (case["template"].encode() for case in read_json("jinja/language.json")["cases"])
    yield from (path.read_bytes() for path in sorted(FIXTURES.rglob("*.jinja")))


def tokenizer_file() -> Iterator[bytes]:
    """Each variant with only a few tokens, so that most edits fall on its other parts."""
    for variant in read_json("tokenizer/variants.json").values():
        file = merge_patch(read_json(f"tokenizer/{variant['base']}.json"), variant["patch"])
        merges = [m.split() if isinstance(m, str) else m for m in file["model"]["merges"][:8]]
        tokens = ["<unk>", "<s>", "</s>", "<0xC5>", "<0x8B>", *"theurnaĠ▁"]
        tokens += [token for left, right in merges for token in (left, right, left + right)]
        file["model"]["vocab"] = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
        file["model"]["merges"] = file["model"]["merges"][:8]
        yield json.dumps(file, ensure_ascii=False, separators=(",", ":")).encode()


def tokenizer_text() -> Iterator[bytes]:
    texts = read_json("tokenizer/texts.json")
    for variant in range(len(read_json("tokenizer/variants.json"))):
        for text in (texts["corpus"], "".join(texts["atoms"]), *texts["examples"][3:]):
            yield bytes([variant]) + text.encode()


if __name__ == "__main__":
    for seeds in (safetensors, jinja, tokenizer_file, tokenizer_text):
        folder = Path(sys.argv[1]) / seeds.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(seed)
