"""Writes test/fixtures/tokenizer/trained.json: what the `tokenizers` library learns from several texts.

With LATHE_TEST_DATA set, it also records a checksum of what it learns from tinyshakespeare.txt.
"""

import json
import os
import zlib
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from make_tokenizer import CORPUS, Json, random_texts, write

RANDOM_TEXTS = 300
RUNS = ["a" * 37, "ab" * 21 + "a", " " * 19 + "x", "aab aaab baaaa" * 3, "the<s>he"]


def train(texts: list[str], vocab_size: int, min_frequency: int, special_tokens: list[str]) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=min_frequency,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    return {
        "vocab_size": vocab_size,
        "min_frequency": min_frequency,
        "special_tokens": special_tokens,
        "size": len(tokens),
        "tokens_crc": zlib.crc32("\n".join(tokens).encode()),
        "merges_crc": zlib.crc32("\n".join(" ".join(pair) for pair in model["merges"]).encode()),
    }


def main() -> None:
    cases = {
        "corpus": train([CORPUS], 400, 0, ["<|endoftext|>"]),
        "frequent_pairs": train([CORPUS], 9999, 3, ["</s>", "<pad>"]),
        "runs": train(RUNS, 9999, 1, ["<s>", "he"]) | {"texts": RUNS},
        "random": train(random_texts(RANDOM_TEXTS), 1500, 1, ["</s>"]) | {"random_texts": RANDOM_TEXTS},
    }
    if "LATHE_TEST_DATA" in os.environ:
        text = (Path(os.environ["LATHE_TEST_DATA"]) / "data/tinyshakespeare.txt").read_text("utf-8")
        cases["shakespeare"] = train([text], 8000, 2, ["<|endoftext|>"])
    write("trained.json", cases)


if __name__ == "__main__":
    main()
