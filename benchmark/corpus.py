"""Trains from a very large text file, twice, and reports the memory and the time to the first step.

The file is made of the given text's lines in random order, with made-up words among them, so that it keeps
bringing words that the tokenizer has not seen. It needs Linux, and twice the file's size on disk.
Further options, such as --packing, go to lathe.
"""

import argparse
import random
import string
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass
class Run:
    seconds_to_start: float | None = None
    anonymous_bytes: int = 0
    while_tokenising: int | None = None  # the model, which loads later, would hide it


def write_corpus(path: Path, lines: list[str], size: int) -> None:
    draw = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        while file.tell() < size:
            words = ["".join(draw.choices(string.ascii_lowercase, k=7)) + " " for _ in range(500)]
            parts = draw.choices(lines, k=10_000) + words
            draw.shuffle(parts)
            file.write("".join(parts))


def watch_memory(process: subprocess.Popen[str], run: Run) -> None:
    """Linux keeps no peak of anonymous memory, so it is sampled."""
    while process.poll() is None:
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:
            return
        for line in status.splitlines():
            if line.startswith("RssAnon:"):
                run.anonymous_bytes = max(run.anonymous_bytes, int(line.split()[1]) << 10)
        time.sleep(0.01)


def train(program: Path, model: str, data: Path, flags: list[str]) -> Run:
    command = [str(program), "train", "--model", model, "--data", str(data), "--method", "lora"]
    command += ["--max-steps", "3", "--per-device-train-batch-size", "1", "--overwrite-output-dir"]
    command += ["--output-dir", str(data.parent / "out"), "--cache-dir", str(data.parent / "cache")]
    run, said, start = Run(), [], time.monotonic()
    with subprocess.Popen(
        command + flags, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        watcher = threading.Thread(target=watch_memory, args=(process, run))
        watcher.start()
        for line in process.stderr or []:
            said.append(line)
            if " tokens are kept in " in line:
                run.while_tokenising = run.anonymous_bytes
            if line.startswith("training "):
                run.seconds_to_start = time.monotonic() - start
        watcher.join()
    if process.returncode != 0:
        raise SystemExit("".join(said))
    if run.seconds_to_start is None:
        raise SystemExit("lathe did not say when it began to train:\n" + "".join(said))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file of a megabyte or more")
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--program", type=Path, default=Path("build/bin/lathe"))
    options, flags = parser.parse_known_args()

    lines = [line + "\n" for line in options.text.read_text(encoding="utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.txt"), Path(folder, "large.txt")
        write_corpus(small, lines, 100_000)
        write_corpus(large, lines, int(options.gigabytes * 1e9))
        print("| Data | Seconds to the first step | Anonymous MiB while tokenising | In the whole run |")
        print("| --- | ---: | ---: | ---: |")
        for name, data in (("small", small), ("large, first run", large), ("large, second run", large)):
            run = train(options.program, options.model, data, flags)
            tokenising = "" if run.while_tokenising is None else f"{run.while_tokenising / MIB:.0f}"
            sizes = f"{tokenising} | {run.anonymous_bytes / MIB:.0f}"
            print(f"| {name} | {run.seconds_to_start:.1f} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
