"""Times training on a GPU, in turns with PyTorch, and prints a Markdown table. Weights and tokens are random.

PyTorch's side needs torch, transformers and peft in the Python that runs this. Without them it is left out.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from harness import figures, machine, parts
from harness.inputs import VOCABULARY, write_random_rows
from harness.process import ProgramError, output_of
from harness.runner import PEER_SCRIPT, Flags, spell

UNTIMED_STEPS = 4  # kernels are compiled, chosen and captured in these


@dataclass(frozen=True)
class Work:
    name: str
    config: dict[str, object]
    method: str
    rows: int
    length: int


def llama_like(model_type: str, **sizes: int) -> dict[str, object]:
    shared = {"num_key_value_heads": 8, "max_position_embeddings": 4096, "tie_word_embeddings": True}
    return {"model_type": model_type, **shared, **sizes}


GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 50257,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "n_positions": 1024,
}
LLAMA_1B = llama_like(
    "llama",
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
)
QWEN3 = llama_like(
    "qwen3",
    vocab_size=151936,
    hidden_size=1024,
    intermediate_size=3072,
    num_hidden_layers=28,
    num_attention_heads=16,
    head_dim=128,
)
WORKS = [
    Work("GPT-2 124M, full", GPT2, "full", 32, 1024),
    Work("Llama 3.2 1B, full", LLAMA_1B, "full", 4, 2048),
    Work("Qwen3 0.6B, LoRA", QWEN3, "lora", 4, 2048),
]
SMOKE = [Work("A tiny GPT-2", GPT2 | {"vocab_size": VOCABULARY, "n_embd": 48, "n_layer": 1}, "lora", 2, 16)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lathe", required=True, type=Path, metavar="FILE")
    parser.add_argument("--device", required=True, choices=["cuda", "rocm", "cpu"])
    parser.add_argument("--precision", default="bf16", choices=["fp32", "bf16"])
    parser.add_argument("--steps", type=int, default=12, help="timed steps in a run (default: 12)")
    parser.add_argument(
        "--compile", action="store_true", help="give PyTorch torch.compile, which takes minutes"
    )
    parser.add_argument("--smoke", action="store_true", help="one tiny model, to try this script")
    return parser.parse_args()


def steps_of(
    command: list[str], flags: Flags, scratch: Path, environment: dict[str, str] | None = None
) -> list[figures.Step]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        output = Path(folder) / "output"
        output_of([*command, *spell(flags | {"output_dir": output})], environment)
        return figures.steps_of(output)


def speed(steps: list[figures.Step]) -> float:
    return statistics.median(step["tokens_per_second"] for step in steps[UNTIMED_STEPS:])


def measure(work: Work, options: argparse.Namespace, scratch: Path) -> list[str]:
    """Both sides load one folder of random weights, which a step from scratch leaves."""
    (scratch / "config.json").write_text(json.dumps(work.config))
    count = UNTIMED_STEPS + options.steps
    data = write_random_rows(scratch / "rows.jsonl", count * work.rows, work.length)
    lathe = [str(options.lathe), "train", "--device", options.device, "--precision", options.precision]
    start = {"model": scratch, "from_scratch": True, "data": data, "max_steps": 1, "max_length": 8}
    output_of([*lathe, *spell(start | {"output_dir": scratch / "model"})])

    flags: Flags = {"model": scratch / "model", "method": work.method, "data": data, "max_steps": count}
    flags |= {"per_device_train_batch_size": work.rows} | parts.RECIPE
    flags |= parts.LORA if work.method == "lora" else {}
    own = flags | {"max_length": work.length} | parts.PLAIN_LOOP
    runs = [steps_of(lathe, own, scratch)]
    if options.device == "cuda":
        runs.append(steps_of(lathe, own | {"cuda_graphs": True}, scratch))
    best = max(runs, key=speed)
    cells = [
        " / ".join(f"{speed(run):,.0f}" for run in runs),
        f"{statistics.median(step['mfu'] for step in best[UNTIMED_STEPS:]):.0%}",
        f"{best[-1]['peak_memory_bytes'] / 2**30:.1f}",
    ]
    if not all(find_spec(name) for name in ("torch", "transformers", "peft")):
        return [*cells, "not installed", "", ""]

    variant = options.precision + ("-compiled" if options.compile else "")
    device = "cpu" if options.device == "cpu" else "cuda"  # which is ROCm's name too
    flags |= {"variant": variant, "device": device}
    environment = machine.tcmalloc_preload() if device == "cpu" else {}
    peer = steps_of([sys.executable, str(PEER_SCRIPT)], flags, scratch, environment)
    if not abs(peer[0]["loss"] - best[0]["loss"]) <= 0.01 * peer[0]["loss"]:  # which a NaN fails too
        raise ValueError(f"the first losses differ: {best[0]['loss']} and PyTorch's {peer[0]['loss']}")
    memory = peer[-1].get("peak_memory_bytes")
    return [
        *cells,
        f"{speed(peer):,.0f}",
        f"{memory / 2**30:.1f}" if memory else "",
        f"{speed(best) / speed(peer):.2f}x",
    ]


def main() -> None:
    options = parse_options()
    graphs = " / with graphs" if options.device == "cuda" else ""
    own = f"lathe tokens/s{graphs} | MFU | GiB"
    print(f"| Work, in {options.precision} | {own} | PyTorch tokens/s | GiB | Speed |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    failures = []
    for work in SMOKE if options.smoke else WORKS:
        with tempfile.TemporaryDirectory(prefix="lathe-bench-") as scratch:
            try:
                cells = measure(work, options, Path(scratch))
                print(
                    f"| {work.name}, {work.rows} x {work.length} tokens | {' | '.join(cells)} |", flush=True
                )
            except (ProgramError, ValueError) as error:
                failures.append(f"\n{work.name} FAILED: {error}")
    sys.exit("".join(failures) or None)


if __name__ == "__main__":
    main()
