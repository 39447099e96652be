"""Writes two small tokenizers, and the ids and labels that transformers gives for fixtures/data/chats.jsonl.

Usage: make_chat_masks.py GSM8K_TRAIN_JSONL

Each template in fixtures/data/templates marks its answers with {% generation %}, which is how transformers
finds them. lathe must find the same tokens with those tags and without them.
"""

import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, TokenizersBackend

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "data"
MARKERS = [
    *("<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "[INST]", "[/INST]", "<|assistant|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|end_of_role|>", "<|end_of_text|>"),
]


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def byte_level(corpus: list[str]) -> Tokenizer:
    """Like GPT-2's: it adds no BOS."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=420, special_tokens=MARKERS, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def sentencepiece(corpus: list[str]) -> Tokenizer:
    """Like Mistral's: it adds a BOS, and spells unknown characters as bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator([word for text in corpus for word in text.split() if word.isascii()])
    learned = json.loads(learner.to_str())["model"]
    pieces = [*MARKERS, *(f"<0x{byte:02X}>" for byte in range(256)), *sorted(learned["vocab"])]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [tuple(pair) for pair in learned["merges"]], byte_fallback=True))
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def labelled_rows(folder: Path, template: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    results = []
    for row in rows:
        result = tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=template,
            return_dict=True,
            return_assistant_tokens_mask=True,
        )
        results.append({"ids": result["input_ids"], "mask": "".join(map(str, result["assistant_masks"]))})
    return results


def gsm8k_digests(path: Path) -> dict[str, int]:
    """Checksums of SmolLM2's ids, and of the labels between its prompt and its final newline."""
    # This class follows tokenizer.json. AutoTokenizer's, in transformers 5.9, drops its step for digits.
    tokenizer: Any = TokenizersBackend.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    digests = {"ids": 0, "labels": 0}
    for row in read_rows(path):
        chat = [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_dict=False)
        labels = [-100] * len(prompt) + ids[len(prompt) : -1] + [-100]
        for name, values in (("ids", ids), ("labels", labels)):
            for value in values:
                digests[name] = (digests[name] * 1000003 + value) % 2**64
    return digests


def main() -> None:
    rows = read_rows(FIXTURES / "chats.jsonl")
    corpus = [text for row in rows for turn in row["messages"] for text in (turn["role"], turn["content"])]
    lines = []
    for name, tokenizer in (("byte-level", byte_level(corpus)), ("sentencepiece", sentencepiece(corpus))):
        folder = FIXTURES / name
        folder.mkdir(exist_ok=True)
        tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
        for template in sorted((FIXTURES / "templates").glob("*.jinja")):
            results = labelled_rows(folder, template.read_text(), rows)
            lines.append(json.dumps({"tokenizer": name, "template": template.name, "rows": results}))
    (FIXTURES / "masks.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    (FIXTURES / "gsm8k-smollm2.json").write_text(json.dumps(gsm8k_digests(Path(sys.argv[1]))) + "\n")


if __name__ == "__main__":
    main()
