"""What each part of the comparison runs. report.py makes tables of the outcome."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

from harness import machine
from harness.inputs import Llama, write_lines, write_random_llama, write_random_rows
from harness.process import output_of
from harness.results import Runs
from harness.runner import Flags, Job, Runner, UnavailableError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
LLAMA2_7B = Llama(32000, 4096, 11008, 32, 32, 32, 4096, tie_word_embeddings=False)
SHALLOW_SMOLLM2 = Llama(49152, 576, 1536, 4, 9, 3, 8192, tie_word_embeddings=True)

BATCH_ROWS, ROW_TOKENS = 2, 512
CHAT_ROWS = 8
METHODS = ("full", "lora", "qlora")
PRECISIONS = ("fp32", "bf16", "fp16")
PARALLELISMS = ("ddp", "fsdp")
SHORT_RUN_STEPS = 3
BASE_LENGTH = 2  # a row whose activations take next to nothing
LENGTHS = (512, 1024, 2048, 3072, 4096, 5120)
QUALITY_STEPS, HELD_OUT_ROWS = 100, 16

# Both sides take these. Neither speed nor memory depends on them.
RECIPE: Flags = {"learning_rate": 1e-4, "weight_decay": 0, "max_grad_norm": 1}
# What the PyTorch side does without being asked.
PLAIN_LOOP: Flags = {"no_shuffle": True, "dropout": 0, "lr_scheduler_type": "constant"}
LORA: Flags = {"lora_r": 16, "lora_alpha": 32}


def training(model: str | Path, method: str, data: Path, rows: int, steps: int) -> Job:
    flags: Flags = {"model": model, "method": method, "data": data}
    flags |= {"per_device_train_batch_size": rows, "max_steps": steps}
    return Job("lathe", flags | RECIPE | PLAIN_LOOP | ({} if method == "full" else LORA))


def on_random_rows(runner: Runner, model: str, method: str, world_size: int = 1) -> Job:
    steps = runner.options.steps
    data = write_random_rows(runner.scratch / "rows.jsonl", steps * BATCH_ROWS * world_size, ROW_TOKENS)
    return training(model, method, data, BATCH_ROWS, steps)


def gsm8k_lines(runner: Runner, count: int) -> list[str]:
    path: Path | None = runner.options.gsm8k
    if path is None and "LATHE_TEST_DATA" in os.environ:
        path = Path(os.environ["LATHE_TEST_DATA"]) / "data/gsm8k-train.jsonl"
    if path is None or not path.is_file():
        raise UnavailableError("give --gsm8k FILE, or a LATHE_TEST_DATA that has data/gsm8k-train.jsonl")
    with path.open() as file:
        lines = [line.strip() for line in file if line.strip()]
    if len(lines) < count:
        raise UnavailableError(f"{path.name} has {len(lines)} rows, and this part needs {count}")
    return lines[:count]


def peers(runner: Runner, job: Job, side: str) -> list[Job]:
    """The job in PyTorch: each variant until all have been tried, and from then on the fastest."""
    variants = ["fp32", "bf16"] if machine.has_bf16_instructions() else ["fp32"]
    if runner.options.compile:
        variants += [f"{variant}-compiled" for variant in variants]
    runs = runner.earlier().where(part=runner.part, side=side)
    if runner.options.peer:
        variants = [runner.options.peer]
    elif runs.fastest_variant():
        untried = [variant for variant in variants if not runs.where(variant=variant)]
        variants = [runs.fastest_variant().variant, *untried]
    if job.flags["method"] == "qlora":
        variants = sorted({variant.removesuffix("-compiled") for variant in variants})
    flags = {name: value for name, value in job.flags.items() if name not in PLAIN_LOOP}
    return [Job(side, flags, variant) for variant in variants]


def take_turns(runner: Runner, turns: Callable[[], list[Job]]) -> None:
    """Every other round runs backwards, so that a machine which drifts favours neither side."""
    done = len(runner.earlier().where(part=runner.part, side="lathe"))
    for number in range(done, done + runner.options.rounds):
        for job in turns()[:: -1 if number % 2 else 1]:
            if job.side == "lathe":
                runner.measure_machine()
            runner.train(job)


def lora(runner: Runner) -> None:
    """One LoRA run serves the comparisons with PyTorch, with QLoRA and with bf16."""
    ours = on_random_rows(runner, SMOLLM2, "lora")
    qlora = ours.changed("qlora", method="qlora")
    widened = [ours.changed("widened bf16", precision="bf16")]
    if machine.has_bf16_instructions():  # `auto` then takes bf16, so fp32 needs a run of its own
        cap = {"LATHE_MAX_ISA": machine.isa_without_bf16()}
        widened = [ours.changed("fp32", precision="fp32"), replace(widened[0], environment=cap)]
    short = qlora.changed("qlora", max_steps=min(runner.options.steps, SHORT_RUN_STEPS))

    def turns() -> list[Job]:
        has_run = runner.earlier().where(side="bitsandbytes").values("tokens_per_second")
        bitsandbytes = [] if has_run else peers(runner, short, "bitsandbytes")
        return [*widened, ours, qlora, *peers(runner, ours, "pytorch"), *bitsandbytes]

    take_turns(runner, turns)


def against_pytorch(runner: Runner, ours: Job) -> None:
    take_turns(runner, lambda: [ours, *peers(runner, ours, "pytorch")])


def full(runner: Runner) -> None:
    against_pytorch(runner, on_random_rows(runner, SMOLLM2, "full"))


def gpt2(runner: Runner) -> None:
    against_pytorch(runner, on_random_rows(runner, GPT2, "full"))


def gsm8k(runner: Runner) -> None:
    """Both sides get the ids and labels that lathe makes of the chats."""
    steps = runner.options.steps
    chats = write_lines(runner.scratch / "chats.jsonl", gsm8k_lines(runner, steps * CHAT_ROWS))
    data = runner.scratch / "rows.jsonl"
    data.write_text(output_of(runner.lathe("data", {"model": SMOLLM2, "data": chats, "jsonl": True})))
    against_pytorch(runner, training(SMOLLM2, "lora", data, CHAT_ROWS, steps))


def two_cores() -> tuple[int, ...]:
    cores = tuple(machine.physical_cores()[:2])
    if len(cores) < 2:
        raise UnavailableError("it needs two cores")
    return cores


def on_each_core(job: Job) -> list[Job]:
    """Two independent runs at once show what two cores can give, with their shared cache and memory."""
    return [
        replace(job.changed(side, threads=1), cpus=(core,))
        for side, core in zip(("first of two runs", "second of two runs"), two_cores(), strict=True)
    ]


def scaling(runner: Runner) -> None:
    job = on_random_rows(runner, SMOLLM2, "lora")
    together, apart = replace(job.changed("two threads", threads=2), cpus=two_cores()), on_each_core(job)
    runner.train(together.changed("profiled", profile=True, max_steps=SHORT_RUN_STEPS))
    for number in range(runner.options.rounds):
        for jobs in [[together], apart][:: -1 if number % 2 else 1]:
            runner.train(*jobs)


def ranks(runner: Runner) -> None:
    """With every weight trained, so that the most is sent. Each rank has the rows of an independent run."""
    job = on_random_rows(runner, SMOLLM2, "full", world_size=2)
    for number in range(runner.options.rounds):
        turns = [on_each_core(job)]
        for name in PARALLELISMS:
            ours = replace(job.changed(name, nproc=2, parallel=name, threads=1), cpus=two_cores())
            turns += [
                [ours],
                *([replace(peer, cpus=ours.cpus)] for peer in peers(runner, ours, f"pytorch {name}")),
            ]
        for jobs in turns[:: -1 if number % 2 else 1]:
            runner.train(*jobs)


def runs_of(runs: Runs, method: str, precision: str) -> Runs:
    """SmolLM2's runs on random rows with that method and precision, from whichever part has them."""
    sides = {
        "full": [("full", "lathe")],
        "lora": [("lora", "lathe"), ("lora", "fp32"), ("lora", "widened bf16")],
        "qlora": [("lora", "qlora")],
    }
    for part, side in [("plan", method), *sides[method]]:
        if (found := runs.where(part=part, side=side, variant=precision)).values("peak_bytes"):
            return found
    return Runs()


def plan(runner: Runner) -> None:
    """Short runs of the methods and precisions that the other parts have not measured."""
    for method, precision in product(METHODS, PRECISIONS):
        if not runs_of(runner.earlier(), method, precision):
            job = on_random_rows(runner, SMOLLM2, method)
            runner.train(job.changed(method, precision=precision, max_steps=2))


def length(runner: Runner) -> None:
    """Recomputation is pinned, since `auto` might answer a longer row with more of it."""
    model = write_random_llama(runner.scratch / "model", SHALLOW_SMOLLM2)
    for tokens in (BASE_LENGTH, *LENGTHS):
        data = write_random_rows(runner.scratch / "rows.jsonl", 1, tokens)
        job = training(model, "lora", data, 1, 1).changed(str(tokens), max_length=tokens, recompute="cheap")
        if tokens in (BASE_LENGTH, LENGTHS[0], LENGTHS[-1]):
            runner.train(job)
        else:
            runner.plan(job)


def llama2_7b(runner: Runner) -> None:
    model = write_random_llama(runner.scratch / "model", LLAMA2_7B)
    data = write_random_rows(runner.scratch / "rows.jsonl", 4, 256)
    flags: Flags = {"model": model, "method": "qlora", "data": data}
    runner.train(Job("lathe", flags | {"per_device_train_batch_size": 2, "max_steps": 2}))


def quality(runner: Runner) -> None:
    lines = gsm8k_lines(runner, HELD_OUT_ROWS + QUALITY_STEPS)
    held_out = write_lines(runner.scratch / "held-out.jsonl", lines[:HELD_OUT_ROWS])
    data = write_lines(runner.scratch / "rows.jsonl", lines[HELD_OUT_ROWS:])
    job = training(SMOLLM2, "lora", data, 1, QUALITY_STEPS).changed(
        "", eval_data=held_out, per_device_eval_batch_size=8, learning_rate=5e-4, lr_scheduler_type="linear"
    )
    for precision in PRECISIONS:
        runner.train(job.changed(precision, precision=precision))


PARTS: dict[str, Callable[[Runner], None]] = {
    "lora": lora,
    "full": full,
    "gpt2": gpt2,
    "gsm8k": gsm8k,
    "scaling": scaling,
    "ranks": ranks,
    "plan": plan,
    "length": length,
    "7b": llama2_7b,
    "quality": quality,
}
