"""Writes test/fixtures/files: the same rows as Python's csv, gzip and codecs, and pyarrow, save them.

Needs pyarrow, as in the environment that `./run build all` creates.
"""

import csv
import gzip
import io
import json
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "files"
PIECES = ['"', '"', ",", ";", "\t", "|", "\n", " ", "\\", "a", "007", "None", "é", "漢", "🌉"]


def write_lines(name: str, rows: list[dict[str, Any]]) -> None:
    (FOLDER / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def table_text(rows: list[dict[str, Any]], **dialect: Any) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_pairs() -> None:
    rng = random.Random(0)

    def cell() -> str:
        return "".join(rng.choices(PIECES, k=rng.randrange(6)))

    rows = [{"id": i, "prompt": cell(), "completion": cell()} for i in range(70)]
    write_lines("pairs.jsonl", rows)
    commas = table_text(rows).encode()
    files = {
        "pairs.csv": commas,
        "pairs-members.csv.gz": gzip.compress(commas[:99], mtime=0) + gzip.compress(commas[99:], mtime=0),
        "pairs-semicolons.csv": table_text(rows, delimiter=";").encode("utf-8-sig"),
        "pairs-bars.csv": table_text(rows, delimiter="|", quoting=csv.QUOTE_ALL).encode("utf-32"),
        "pairs-excel.txt": table_text(rows, dialect="excel-tab").encode("utf-16"),
        "pairs.tsv": table_text(rows, delimiter="\t", lineterminator="\n").encode(),
    }
    for name, content in files.items():
        (FOLDER / name).write_bytes(content)

    table = pa.Table.from_pylist(rows)
    pq.write_table(table, FOLDER / "pairs.parquet", write_page_checksum=True)
    other_types = {
        "image": [b"\xff"] * len(rows),
        "Prompt": table["prompt"].dictionary_encode(),
        "Completion": table["completion"].cast(pa.large_string()),
    }
    pq.write_table(
        pa.table(other_types), FOLDER / "pairs-zstd.parquet", compression="zstd", row_group_size=30
    )


def write_nested() -> None:
    """Rows of several shapes, so that each has nulls where the others have values."""

    def call(**arguments: Any) -> dict[str, Any]:
        return {"role": "assistant", "tool_calls": [{"name": "f", "arguments": arguments}]}

    question = {"role": "user", "content": 'A "quote", a \\ and a \x01?'}
    rows: list[dict[str, Any]] = [
        {"messages": [question, call(hour=6, metres=2.5)], "unmask": True},
        {"messages": [question, call(piers=["north"], high=False)], "tools": '[{"name": "f"}]'},
        {"input_ids": [5, 6, 65535], "labels": [-100, 6, 65535]},
        {"messages": [], "chat_template_kwargs": {"tone": "dry"}},
    ]
    write_lines("nested.jsonl", rows)
    types = {
        "input_ids": pa.large_list(pa.uint16()),
        "chat_template_kwargs": pa.map_(pa.string(), pa.string()),
    }
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: pa.array([row.get(name) for row in rows], types.get(name)) for name in names}
    pq.write_table(pa.table(columns), FOLDER / "nested.parquet")


def write_faults() -> None:
    pq.write_table(pa.table({"Inhalt": [b"good", None, b"caf\xe9"]}), FOLDER / "bad-rows.parquet")
    long_row = pa.table({"text": ["a" * (65 << 20)]})
    pq.write_table(long_row, FOLDER / "long-row.parquet", compression="zstd", write_statistics=False)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_pairs()
    write_nested()
    write_faults()
