"""Writes include/lathe/text/tokenizer/unicode_tables.hpp by asking `tokenizers` about every character.

The tables say where the library departs from Unicode 14, so this needs Python 3.11, which has that version.
"""

import bisect
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

HEADER = Path(__file__).parents[2] / "include/lathe/text/tokenizer/unicode_tables.hpp"
CODES = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]
EVERY_CHARACTER = "".join(map(chr, CODES))
VOWEL_SEPARATOR, ZERO_WIDTH_SPACE = 0x180E, 0x200B


def matching(pattern: str) -> set[int]:
    split = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    return {ord(letter) for piece, _ in split.pre_tokenize_str(EVERY_CHARACTER) for letter in piece}


def runs(codes: Iterable[int]) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    for code in sorted(codes):
        first = found.pop()[0] if found and found[-1][1] == code - 1 else code
        found.append((first, code))
    return found


def stand_ins() -> list[tuple[int, ...]]:
    known = defaultdict(list)
    for code in CODES:
        known[unicodedata.category(chr(code))].append(code)
    rows: list[tuple[int, ...]] = [(VOWEL_SEPARATOR, VOWEL_SEPARATOR, ZERO_WIDTH_SPACE)]
    for category in known.keys() - {"Cn"}:
        members = matching(rf"\p{{{category}}}+")
        for first, last in runs(members.difference(known[category])):
            size = len(chr(first).encode())
            fit = [code for code in known[category] if code in members and len(chr(code).encode()) == size]
            rows.append((first, last, fit[max(bisect.bisect(fit, first) - 1, 0)]))
    return sorted(rows)


def newer_digits() -> set[int]:
    pieces = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(" ".join(EVERY_CHARACTER) + " ")
    return {ord(piece) for piece, _ in pieces if " " not in piece} - matching(r"\p{N}+")


def never_normalized() -> set[int]:
    decompose, compose = normalizers.NFKD().normalize_str, normalizers.NFC().normalize_str
    found = set()
    for letter in EVERY_CHARACTER:
        between_marks = f"\u0345{letter}\u0334"  # of the highest and the lowest combining class
        if unicodedata.combining(letter) and decompose(between_marks) == between_marks:
            found.add(ord(letter))
        if unicodedata.decomposition(letter) and decompose(letter) == letter:
            found.add(ord(letter))
            parts = unicodedata.normalize("NFD", letter)
            if unicodedata.normalize("NFC", parts) != compose(parts):
                found.add(ord(parts[-1]))
    return found


def table(comment: str, name: str, rows: list[tuple[int, ...]]) -> str:
    cells = ["{" + ", ".join(f"0x{value:05X}" for value in row) + "}," for row in rows]
    width = 106 // (len(cells[0]) + 1)
    lines = ["    " + " ".join(cells[at : at + width]) + "\n" for at in range(0, len(cells), width)]
    return f"\n// {comment}\ninline constexpr CodeRange {name}[] = {{\n{''.join(lines)}}};\n"


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit(f"this Python has Unicode {unicodedata.unidata_version}; use Python 3.11")
    HEADER.write_text(
        f"// Where tokenizers {tokenizers.__version__} departs from Unicode 14. "
        "Made by test/reference/make_tokenizer_tables.py.\n"
        "#pragma once\n\nnamespace lathe::detail {\n\n"
        "struct CodeRange {\n  char32_t first;\n  char32_t last;\n  char32_t stand_in = 0;\n};\n\n"
        "// clang-format off"
        + table(
            "Characters that its patterns class otherwise, and an older one of the same category and size.",
            "reclassified_characters",
            stand_ins(),
        )
        + table(
            "Digits that its Digits step knows and its patterns do not.", "newer_digits", runs(newer_digits())
        )
        + table("Characters too new for its normalizers.", "never_normalized", runs(never_normalized()))
        + "// clang-format on\n\n}  // namespace lathe::detail\n"
    )


if __name__ == "__main__":
    main()
