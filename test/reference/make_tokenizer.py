"""Writes test/fixtures/tokenizer: two tiny tokenizers, and what `tokenizers` makes of texts with them.

With LATHE_TEST_DATA set, it also records checksums of GPT-2's and SmolLM2's ids for each file in its data/.
test/text/tokenizer_reference_test.cpp builds the same texts and checksums.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parents[1] / "fixtures/tokenizer"
REAL_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
Json = dict[str, Any]

CORPUS = """\
The turner sets the wood between the centres, and the lathe turns it 1200 times a minute.
She's sure that they'll turn 12 bowls, 120 handles and 2012 pegs; we've turned 21 so far.
THE CHISEL ISN'T SHARP!! It's the gouge that the other turner doesn't want, isn't it?
Le café près de l'atelier ferme tôt. Die Späne fliegen. Токарь точит чашу. 木を削る。한글 🙂🙂
def turn(blank):
    for cut in range(100):
        blank = shave(blank, cut)\r\n\r\n\treturn blank...


"""

EXAMPLES = [
    "",
    " ",
    "The lathe turns",
    "  they'll   turn 12012 bowls!!\r\n\n\tISN'T it  ",
    "cafe\u0301 café \ufb01 \u1112\u1161\u11ab 木🙂 ŋŋ",
    "<s>the</s> <s> the </s>",
    "a <left>  <right>  b peg pegs <both> <both>",
]

# Random texts are made of these, and of characters from these ranges.
ATOMS = [
    *[
        " ",
        " ",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\0",
        "\x04",
        "\x1c",
        "\x85",
        "\xa0",
        "\u180e",
        "\u2028",
    ],
    *["the", "turn", "lathe", "THE", "a", "e", "'s", "'LL", "'\u017f", "12", "0", "!!", "...", "/", "_", "▁"],
    *["é", "\u0301", "\u0323", "\u212b", "\ufb01", "\ufdfa", "\u1112", "\u1161", "\u11ab", "\u11a7", "하"],
    *["木", "🙂", "²", "<s>", "</s>", "<s", "<left>", "<right>", "<both>", "peg", "pegs", "<0x41>"],
    *["<|endoftext|>", "<|im_start|>"],
]
RANGES = [(0, 0x80), (0x80, 0x400), (0x400, 0x3400), (0x3400, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000)]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def step(kind: str, **fields: object) -> Json:
    return {"type": kind, **fields}


def byte_level(prefix: bool = False, regex: bool = False) -> Json:
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=False, use_regex=regex)


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern={"Regex": pattern}, behavior=behavior, invert=invert)


def metaspace(scheme: str, cut: bool) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def replace(old: str, new: str, kind: str = "String") -> Json:
    return step("Replace", pattern={kind: old}, content=new)


def pre(*steps: Json) -> Json:
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def shown(first: Json) -> Json:
    """A pre-tokenizer whose every cut shows in the ids, as an inserted space."""
    return pre(first, byte_level(prefix=True))


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content, **{name: name in flags for name in names}}


def template(before: Json, after: Json) -> Json:
    def items(tokens: Json) -> list[Json]:
        return [{"SpecialToken": {"id": name, "type_id": 0}} for name in tokens]

    single = [*items(before), {"Sequence": {"id": "A", "type_id": 0}}, *items(after)]
    tokens = {name: {"id": name, "ids": [id_], "tokens": [name]} for name, id_ in (before | after).items()}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


def train(
    pre_tokenizer: pre_tokenizers.PreTokenizer, size: int, special: list[str], alphabet: list[str]
) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    file: Json = json.loads(tokenizer.to_str())
    file["added_tokens"] = file["added_tokens"][:3]
    return file


def train_bases() -> dict[str, Json]:
    special = ["<unk>", "<s>", "</s>"]
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytes_ = train(letters, 450, special, letters.alphabet()) | {"decoder": byte_level()}
    pieces = train(pre_tokenizers.Metaspace(), 460, special + [f"<0x{byte:02X}>" for byte in range(256)], [])
    pieces["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    decoders = [
        replace("▁", " "),
        step("ByteFallback"),
        step("Fuse"),
        step("Strip", content=" ", start=1, stop=0),
    ]
    pieces["pre_tokenizer"] = metaspace("first", cut=False)
    pieces["post_processor"] = template({"<s>": 1}, {})
    pieces["decoder"] = step("Sequence", decoders=decoders)
    return {"byte_level": bytes_, "sentencepiece": pieces}


def variants(bases: dict[str, Json]) -> Iterator[tuple[str, str, Json]]:
    """Name, base and a JSON merge patch for each tokenizer under test."""
    flagged = [
        added("<s>", "special"),
        added("</s>", "special", "normalized"),
        added("<s"),
        added("<left>", "lstrip"),
        added("<right>", "rstrip", "special"),
        added("<both>", "lstrip", "rstrip", "normalized"),
        added("peg", "single_word", "normalized"),
        added("\ufb01", "normalized"),
        added("\n\n", "rstrip"),
    ]
    legacy = step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace(" ", "▁")])
    merges = bases["byte_level"]["model"]["merges"]
    byte_patches: dict[str, Json] = {
        "gpt2": {"model": {"type": None, "merges": [" ".join(pair) for pair in merges]}},
        "smollm": pre(step("Digits", individual_digits=True), byte_level(regex=True))
        | {"model": {"vocab": {"Ą": None, "ô": None}}},
        "llama3": pre(split(LLAMA3_WORDS), byte_level())
        | {
            "model": {"ignore_merges": True, "merges": merges[:40]},
            "post_processor": step("Sequence", processors=[byte_level(), template({"<s>": 1}, {"</s>": 2})]),
        },
        "qwen": pre(split(LLAMA3_WORDS.replace("{1,3}", "")), byte_level()) | {"normalizer": step("NFC")},
        "tekken": shown(split(TEKKEN_WORDS)),
        "prefix_space": pre(byte_level(prefix=True, regex=True)),
        "split_after_bytes": pre(byte_level(regex=True), step("Digits", individual_digits=False), split("Ġ")),
        "added_tokens": {"added_tokens": flagged, "normalizer": step("NFKC")},
        "empty_matches": shown(split(r"e*|^t|!$")) | {"normalizer": replace(r"(?<=.)(?=a)|n+", "-", "Regex")},
        "no_decoder": {"decoder": None},
        "sweep_digits": shown(step("Digits", individual_digits=True)),
        "sweep_letters": pre(split(r"\p{L}", "Removed"), byte_level()),
        "sweep_classes": pre(split(r"[\s\p{N}\p{Lu}\p{Mn}\p{P}]", "Removed"), byte_level()),
        **{f"sweep_{form.lower()}": {"normalizer": step(form)} for form in ["NFC", "NFD", "NFKC", "NFKD"]},
    }
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        byte_patches[f"split_{behavior}"] = shown(split(r"[e\s]", behavior))
        byte_patches[f"split_{behavior}_inverted"] = shown(split(r"[e\s]", behavior, invert=True))
    piece_patches: dict[str, Json] = {
        "llama2": {},
        "llama2_legacy": {"normalizer": legacy, "pre_tokenizer": None},
        "legacy_added_tokens": {"normalizer": legacy, "pre_tokenizer": None, "added_tokens": flagged},
        "metaspace_always": {
            "pre_tokenizer": metaspace("always", True),
            "decoder": metaspace("always", True),
        },
        "metaspace_never": {"pre_tokenizer": metaspace("never", True), "decoder": metaspace("never", True)},
        "fused_unknown": {"model": {"byte_fallback": False}},
        "separate_unknown": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "partial_fallback": {"model": {"vocab": {"<0xF0>": None, "<0xCC>": None}}},
    }
    yield from ((name, "byte_level", patch) for name, patch in byte_patches.items())
    yield from ((name, "sentencepiece", patch) for name, patch in piece_patches.items())


def merge_patch(target: object, patch: object) -> object:
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    merged = base | {key: merge_patch(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class Draws:
    """std::minstd_rand."""

    def __init__(self) -> None:
        self.state = 1

    def below(self, bound: int) -> int:
        self.state = self.state * 48271 % 2147483647
        return self.state % bound


def random_texts(count: int) -> list[str]:
    draws = Draws()

    def part() -> str:
        if draws.below(4) > 0:
            return ATOMS[draws.below(len(ATOMS))]
        first, end = RANGES[draws.below(len(RANGES))]
        return chr(first + draws.below(end - first))

    return ["".join(part() for _ in range(draws.below(24))) for _ in range(count)]


def every_character() -> list[str]:
    """The planes that hold more than ideographs. Marks between the characters bring out their reordering."""
    codes = [*range(0xD800), *range(0xE000, 0x20000)]
    return ["".join(f"{chr(code)}\u0323" for code in codes), "".join(f"\u0301{chr(code)}" for code in codes)]


def checksum(rows: Iterable[list[int] | bytes]) -> list[int]:
    """The number of items, and the CRC-32 of each row's length and items as little-endian 32-bit integers."""
    count = crc = 0
    for row in rows:
        count += len(row)
        crc = zlib.crc32(struct.pack(f"<{len(row) + 1}I", len(row), *row), crc)
    return [count, crc]


def ids_checksum(tokenizer: Tokenizer, texts: Iterable[str]) -> list[int]:
    return checksum(tokenizer.encode(text).ids for text in texts)


def random_checksums(tokenizer: Tokenizer, count: int) -> Json:
    texts, draws = random_texts(count), Draws()
    rows = [tokenizer.encode(text).ids for text in texts]
    noise = [[draws.below(500) for _ in range(draws.below(8))] for _ in range(count)]
    tokenizer.encode_special_tokens = True
    plain = ids_checksum(tokenizer, texts)
    tokenizer.encode_special_tokens = False
    return {
        "count": count,
        "ids": checksum(rows),
        "plain_ids": plain,
        "decoded": checksum(
            tokenizer.decode(ids, skip_special_tokens=False).encode() for ids in rows + noise
        ),
        "decoded_without_special": checksum(tokenizer.decode(ids).encode() for ids in rows + noise),
    }


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def file_checksums(tokenizer: Tokenizer, path: Path) -> Json:
    text = path.read_bytes().decode(errors="ignore")
    lines = text.split("\n")
    documents = {".json": [text], ".jsonl": [line for line in lines if line]}.get(path.suffix, [])
    return {
        "whole": ids_checksum(tokenizer, [text]),
        "lines": ids_checksum(tokenizer, lines),
        "strings": ids_checksum(tokenizer, strings_in([json.loads(document) for document in documents])),
    }


def write(name: str, entries: Json) -> None:
    """One line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value, sort_keys=True)}" for key, value in entries.items()]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_tiny_models() -> None:
    bases = train_bases()
    for name, file in bases.items():
        write(f"{name}.json", file)
    write("texts.json", {"corpus": CORPUS, "examples": EXAMPLES, "atoms": ATOMS, "ranges": RANGES})
    cases: Json = {}
    for name, base, patch in variants(bases):
        tokenizer = Tokenizer.from_str(json.dumps(merge_patch(bases[base], patch)))
        examples = [tokenizer.encode(text).ids for text in EXAMPLES]
        cases[name] = {"base": base, "patch": patch, "examples": examples}
        cases[name]["long_text"] = ids_checksum(tokenizer, [CORPUS * 3])
        cases[name]["random"] = random_checksums(tokenizer, 1000)
        if name.startswith("sweep_"):
            cases[name]["every_character"] = ids_checksum(tokenizer, every_character())
    write("variants.json", cases)


def write_real_models(data: Path) -> None:
    for model in REAL_MODELS:
        tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        files = sorted(path for path in data.rglob("*") if path.is_file())
        entries = {str(path.relative_to(data)): file_checksums(tokenizer, path) for path in files}
        write(
            f"{model.split('/')[1]}.checksums.json", {"random": random_checksums(tokenizer, 20000)} | entries
        )


if __name__ == "__main__":
    write_tiny_models()
    if "LATHE_TEST_DATA" in os.environ:
        write_real_models(Path(os.environ["LATHE_TEST_DATA"]) / "data")
