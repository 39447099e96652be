"""Times lathe's tokenizer against `tokenizers`' encode_batch_fast, in turns, on the same text and threads.

Each round is a new process for lathe and a newly read tokenizer for the library, so both start with empty
caches. Reading the files is not timed. It stops if the two give different ids.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

Timing = dict[str, float]


def shapes(text: str) -> dict[str, list[str]]:
    """The text as many short rows, and as few long ones."""
    size = 1 << 18
    return {
        "lines": text.splitlines(keepends=True),
        "long texts": [text[at : at + size] for at in range(0, len(text), size)],
    }


def time_lathe(program: Path, tokenizer: Path, texts: Path) -> Timing:
    return json.loads(subprocess.run([program, tokenizer, texts], check=True, stdout=subprocess.PIPE).stdout)


def time_library(file: Path, texts: list[str]) -> Timing:
    from tokenizers import Tokenizer  # after the thread count is set

    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    start, cpu_start = time.perf_counter(), time.process_time()
    rows = tokenizer.encode_batch_fast(texts)
    timing = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    checksum = 0
    for row in rows:
        for token in row.ids:
            checksum = (checksum * 1_000_003 + token) % 2**32
    return timing | {"checksum": checksum}


def compare(program: Path, tokenizer: Path, texts: list[str], rounds: int, clock: str) -> tuple[float, float]:
    """The median seconds of lathe and of the library."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "texts.json"
        file.write_text(json.dumps(texts))
        pairs = [
            (time_lathe(program, tokenizer, file), time_library(tokenizer, texts)) for _ in range(rounds)
        ]
    if any(ours["checksum"] != theirs["checksum"] for ours, theirs in pairs):
        raise SystemExit(f"{tokenizer}: lathe and the library give different ids")
    ours, theirs = zip(*((a[clock], b[clock]) for a, b in pairs), strict=True)
    return statistics.median(ours), statistics.median(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="+", type=Path, metavar="TOKENIZER_JSON")
    parser.add_argument("--text", nargs="+", type=Path, required=True, help="UTF-8 files, which are joined")
    parser.add_argument("--program", type=Path, default=Path("build/bin/lathe_tokenize"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, as on a busy machine")
    options = parser.parse_args()
    threads = str(options.threads)
    os.environ.update(OMP_NUM_THREADS=threads, RAYON_NUM_THREADS=threads, TOKENIZERS_PARALLELISM="true")

    text = "".join(path.read_text(encoding="utf-8") for path in options.text)
    megabytes = len(text.encode()) / 1e6
    clock = "cpu_seconds" if options.cpu_time else "seconds"
    print(f"{megabytes:.1f} MB, {threads} threads, median {clock} of {options.rounds} rounds\n")
    print("| Tokenizer | Rows | lathe, MB/s | tokenizers, MB/s | Ratio |\n| --- | --- | --- | --- | --- |")
    for tokenizer in options.tokenizers:
        for shape, texts in shapes(text).items():
            ours, theirs = compare(options.program, tokenizer, texts, options.rounds, clock)
            rates = f"{megabytes / ours:.1f} | {megabytes / theirs:.1f} | {theirs / ours:.1f}"
            print(f"| {tokenizer} | {shape} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
