"""Records AutoTokenizer's ids where tokenizer_config.json overrules an older Llama tokenizer.json."""

import json
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "data"
TEXTS = ["<s>User: nine</s>\nUser", " Nine.</s>", "a <call> b<call>c", "two  spaces [INST] x"]
OLDER_FORM = {
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
    "pre_tokenizer": None,
}
FILE = json.loads((FIXTURES / "sentencepiece" / "tokenizer.json").read_text(encoding="utf-8"))
ADDED = [*FILE["added_tokens"], FILE["added_tokens"][-1] | {"id": 526, "content": "<call>"}]
LISTED = {token["id"]: {key: token[key] for key in token if key != "id"} for token in ADDED}


def variant(name: str, model_type: str, normalized: bool = False, **settings: Any) -> dict[str, Any]:
    config = {
        "tokenizer_class": "LlamaTokenizer",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<s>",
    }
    config |= settings
    added = [token | {"normalized": normalized} for token in FILE["added_tokens"]]
    file = FILE | OLDER_FORM | {"added_tokens": added}
    with tempfile.TemporaryDirectory() as folder:
        for stem, value in {
            "tokenizer": file,
            "tokenizer_config": config,
            "config": {"model_type": model_type},
        }.items():
            Path(folder, stem + ".json").write_text(json.dumps(value), encoding="utf-8")
        tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = {text: tokenizer.encode(text, add_special_tokens=False) for text in TEXTS}
    return {"name": name, "model_type": model_type, "normalized": normalized, "config": config, "ids": ids}


def main() -> None:
    variants = [
        variant("llama", "llama"),
        variant("legacy", "llama", legacy=True),
        variant("no prefix", "llama", add_prefix_space=False),
        variant("normalised tokens", "llama", normalized=True),
        variant("listed tokens", "llama", added_tokens_decoder=LISTED),
        variant("mistral", "mistral"),
        variant("mistral with listed tokens", "mistral", added_tokens_decoder=LISTED),
    ]
    text = json.dumps({"older_form": OLDER_FORM, "variants": variants}, ensure_ascii=False)
    (FIXTURES / "overrides.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
