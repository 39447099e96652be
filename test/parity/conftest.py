"""Drives the lathe command, and prints what the tests measured after they have run."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import torch_reference as reference
from torch_reference import HUB_MODELS, IGNORED, Row

ROOT = Path(__file__).resolve().parents[2]


class Lathe:
    """Each keyword is an option: max_steps=3 is --max-steps 3, json=True is --json, and a list is a file."""

    def __init__(self, program: Path, scratch: Path) -> None:
        self.program = program
        self.scratch = scratch

    def run(self, command: str, **options: Any) -> list[Any]:
        """Returns the JSON lines of standard output, if an option asks for JSON."""
        arguments = [str(self.program), command]
        if command not in ("data", "export"):
            options.setdefault("precision", "fp32")  # as PyTorch's is, whatever this CPU would choose
        for name, value in options.items():
            arguments.append("--" + name.replace("_", "-"))
            if isinstance(value, tuple):
                arguments.extend(value)
            elif value is not True:
                arguments.append(str(self.write_rows(value) if isinstance(value, list) else value))
        result = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return parse_lines(result.stdout) if options.keys() & {"json", "jsonl"} else []

    def evaluate(self, **options: Any) -> dict[str, Any]:
        return self.run("eval", json=True, **options)[0]

    def generate(self, **options: Any) -> dict[str, Any]:
        return self.run("generate", json=True, **options)[0]

    def train(self, **options: Any) -> tuple[Path, list[dict[str, Any]]]:
        """Returns the output folder and its metrics."""
        output = self.scratch / "trained"
        self.run("train", output_dir=output, **options)
        return output, parse_lines((output / "metrics.jsonl").read_text())

    def write_rows(self, rows: list[Any]) -> Path:
        path = self.scratch / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path


def parse_lines(text: str) -> list[Any]:
    return [json.loads(line) for line in text.split("\n") if line]


@pytest.fixture
def lathe(tmp_path: Path) -> Lathe:
    return Lathe(Path(os.environ.get("LATHE_PROGRAM", ROOT / "build/bin/lathe")), tmp_path)


@pytest.fixture(params=HUB_MODELS, ids=lambda name: name.split("/")[1])
def model_name(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def sample(model_name: str) -> dict[str, Any]:
    """A paragraph and a prompt, as text and as the model's tokens."""
    return json.loads((ROOT / "test/fixtures/models/hub.json").read_text())[model_name]


@pytest.fixture
def rows(sample: dict[str, Any]) -> list[Row]:
    """Eight short, uneven pieces of the paragraph, each with its first few tokens untrained."""
    pieces = (sample["input_ids"][10 * index :][: 12 + 7 * index % 23] for index in range(8))
    return [{"input_ids": ids, "labels": [IGNORED] * 3 + ids[3:]} for ids in pieces]


@pytest.fixture
def same_training() -> dict[str, Any]:
    """The settings of torch_reference.train."""
    return {
        "max_steps": reference.STEPS,
        "per_device_train_batch_size": reference.ROWS_PER_STEP,
        "gradient_accumulation_steps": 1,
        "no_shuffle": True,
        "dropout": 0,
        "lr_scheduler_type": "cosine",
        "warmup_steps": reference.WARMUP_STEPS,
        "weight_decay": reference.WEIGHT_DECAY,
        "max_grad_norm": reference.MAX_GRAD_NORM,
    }


@pytest.fixture
def gsm8k() -> list[dict[str, str]]:
    if "LATHE_TEST_DATA" not in os.environ:
        pytest.skip("LATHE_TEST_DATA does not name a folder that holds data/gsm8k-train.jsonl")
    return parse_lines((Path(os.environ["LATHE_TEST_DATA"]) / "data/gsm8k-train.jsonl").read_text())


@pytest.fixture
def assert_close(record_property: Callable[[str, object], None]) -> Callable[..., None]:
    """Asserts that two lists of numbers are within a tolerance, and records their largest difference."""

    def check(what: str, ours: list[float], theirs: list[float], tolerance: float) -> None:
        largest = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        record_property(what, f"differs by {largest:.1e} at most")
        assert ours == pytest.approx(theirs, abs=tolerance), what

    return check


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.section("measured")
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            for what, value in report.user_properties:
                terminalreporter.line(f"{report.head_line}: {what}: {value}")
