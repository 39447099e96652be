"""TensorBoard's reader, an MLflow server and the wandb client show what a run's metrics.jsonl holds.

Every server is on the loopback interface, and the tools' telemetry is off.
"""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import requests
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from conftest import ROOT, Lathe, parse_lines

Curves = dict[str, list[tuple[int, float]]]

STEPS, SAVE_STEPS = 150, 50  # more than one batch for MLflow, and more than one block of a .wandb file
PROMPT = "<b>é</b> ``` *a*"
TIMINGS = {"tokens_per_second", "mfu", "peak_memory_bytes"}  # which differ when a step is taken again


def offline_environment(home: Path) -> dict[str, str]:
    """With none of the user's accounts or servers."""
    theirs = ("WANDB_", "MLFLOW_", "XDG_", "OTEL_", "DATABRICKS_", "NETRC")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
        "HOME": str(home),
        "no_proxy": "127.0.0.1",
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
    }


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline and not condition():
        time.sleep(0.002)
    assert condition(), process.args


class Mlflow:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.session = requests.Session()
        self.session.trust_env = False

    def is_up(self) -> bool:
        time.sleep(0.2)
        try:
            return "experiment" in self.get("experiments/get", experiment_id="0")  # so its database is open
        except requests.ConnectionError:
            return False

    def get(self, call: str, **query: Any) -> Any:
        return self.session.get(f"{self.url}/api/2.0/mlflow/{call}", params=query).json()

    def runs(self, experiment_name: str) -> list[Any]:
        experiment = self.get("experiments/get-by-name", experiment_name=experiment_name)["experiment"]
        search = {"experiment_ids": [experiment["experiment_id"]]}
        return self.session.post(f"{self.url}/api/2.0/mlflow/runs/search", json=search).json()["runs"]


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mlflow]:
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    with subprocess.Popen(command, cwd=folder, env=offline_environment(folder)) as process:
        try:
            server = Mlflow(port)
            wait_until(server.is_up, process)
            yield server
        finally:
            process.terminate()


class Run:
    """A run of a tiny model that reports to all three."""

    def __init__(self, lathe: Lathe, mlflow: Mlflow) -> None:
        self.mlflow = mlflow
        self.folder = lathe.scratch / "trained"
        self.experiment = f"{lathe.scratch.name} & é"
        self.environment = offline_environment(lathe.scratch) | {
            "MLFLOW_TRACKING_URI": mlflow.url,
            "MLFLOW_EXPERIMENT_NAME": self.experiment,
            "WANDB_PROJECT": "parity",
        }
        options = {
            "model": ROOT / "test/fixtures/models/llama",
            "data": lathe.write_rows([{"text": f"{n} and {n} make {2 * n}."} for n in range(40)]),
            "output-dir": self.folder,
            "report-to": "tensorboard,mlflow,wandb",
            "run-name": "tiny run",
            "max-steps": STEPS,
            "save-steps": SAVE_STEPS,
            "eval-steps": SAVE_STEPS,
            "val-set-size": 4,
            "sample-prompts": PROMPT,
            "sample-tokens": 8,
            "per-device-train-batch-size": 1,
            "threads": 1,
        }
        self.command = [str(lathe.program), "train", "--resume"]
        self.command += [f"--{name}={value}" for name, value in options.items()]

    def train(self) -> None:
        result = subprocess.run(self.command, env=self.environment, capture_output=True, text=True)
        assert result.returncode == 0 and "gave up" not in result.stderr, result.stderr

    def lines(self) -> list[Any]:
        lines = parse_lines((self.folder / "metrics.jsonl").read_text())
        assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
        return lines

    def curves(self) -> Curves:
        curves: Curves = defaultdict(list)
        for line in self.lines():
            if "eval_loss_before" in line:
                curves["eval_loss"].append((0, line["eval_loss_before"]))
            for name in line.keys() - {"step", "timestamp", "samples", "eval_loss_before"}:
                curves[name].append((line["step"], line[name]))
        return curves

    def grouped_curves(self) -> Curves:
        names = {"eval_loss": "eval/loss"}
        return {names.get(name, f"train/{name}"): curve for name, curve in self.curves().items()}

    def last_reply(self) -> str:
        return self.lines()[-1]["samples"][0]["text"]

    def tensorboard(self) -> EventAccumulator:
        return EventAccumulator(str(self.folder / "runs/tiny run"), size_guidance={"tensors": 0}).Reload()

    def wandb(self, *arguments: Any, **variables: str) -> str:
        command = [sys.executable, "-m", "wandb", *map(str, arguments)]
        environment = self.environment | variables
        result = subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def run(lathe: Lathe, mlflow: Mlflow) -> Run:
    return Run(lathe, mlflow)


def curves_of_rows(rows: list[Any]) -> Curves:
    curves: Curves = defaultdict(list)
    for row in rows:
        for name in row:
            if name.startswith(("train/", "eval/")):
                curves[name].append((row["_step"], row[name]))
    return curves


def check_tensorboard(run: Run, reader: EventAccumulator) -> None:
    shown = {
        tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in reader.Tensors(tag)]
        for tag in reader.PluginTagToContent("scalars")
    }
    assert shown == {
        tag: [(step, float(np.float32(value))) for step, value in curve]
        for tag, curve in run.grouped_curves().items()
    }
    samples = reader.Tensors("samples/1")
    assert [event.step for event in samples] == [line["step"] for line in run.lines() if "samples" in line]
    page = markdown_to_safe_html(make_ndarray(samples[-1].tensor_proto).item())
    assert f"<pre><code>{escape(PROMPT)}\n</code></pre>" in page
    start = parse_session_start_info_plugin_data(reader.PluginTagToContent("hparams")[SESSION_START_INFO_TAG])
    assert start.hparams["max_steps"].number_value == STEPS


def check_mlflow(run: Run, taken_twice: bool = False) -> None:
    (shown,) = run.mlflow.runs(run.experiment)
    info, data, expected = shown["info"], shown["data"], run.curves()
    assert (info["run_name"], info["status"]) == ("tiny run", "FINISHED")
    assert {metric["key"] for metric in data["metrics"]} == expected.keys()
    for name, curve in expected.items():
        history = run.mlflow.get("metrics/get-history", run_id=info["run_id"], metric_key=name)["metrics"]
        points = sorted((metric["step"], metric["value"]) for metric in history)
        assert [step for step, _ in points] == [step for step, _ in curve], name
        assert points == curve or (taken_twice and name in TIMINGS), name
    assert {"key": "max_steps", "value": str(STEPS)} in data["params"]
    assert {"key": "samples/1/prompt", "value": PROMPT} in data["tags"]
    assert {"key": "samples/1/text", "value": run.last_reply()} in data["tags"]


def check_wandb(run: Run) -> None:
    (file,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    shown = json.loads(run.wandb("leet", "history", file, "--keys", "train/*,eval/*", "--limit", 1000))
    assert (shown["run_name"], shown["state"], shown["warnings"]) == ("tiny run", "finished", [])
    assert curves_of_rows(shown["rows"]) == run.grouped_curves()


def test_an_unbroken_run(run: Run) -> None:
    run.train()
    check_tensorboard(run, run.tensorboard())
    check_mlflow(run)
    check_wandb(run)


def test_a_run_that_is_killed(run: Run) -> None:
    with subprocess.Popen(run.command, env=run.environment) as process:
        wait_until((run.folder / f"checkpoint-{SAVE_STEPS}").exists, process)
        process.kill()
    assert process.returncode == -signal.SIGKILL, "the run ended before it was killed"
    run.train()
    check_tensorboard(run, run.tensorboard())
    check_mlflow(run, taken_twice=True)
    check_wandb(run)


def test_steps_that_are_reported_and_then_taken_again(run: Run) -> None:
    run.train()
    left_running = run.tensorboard()
    for step in range(2 * SAVE_STEPS, STEPS + 1, SAVE_STEPS):
        shutil.rmtree(run.folder / f"checkpoint-{step}")
    first_try = run.curves()
    run.train()
    assert run.curves()["tokens_per_second"] != first_try["tokens_per_second"]
    check_tensorboard(run, run.tensorboard())
    check_tensorboard(run, left_running.Reload())
    check_mlflow(run, taken_twice=True)
    check_wandb(run)


def test_wandb_sync_uploads_the_run(run: Run) -> None:
    """To a stand-in for the service, which only records what the client sends."""
    received: list[Any] = []

    class Service(BaseHTTPRequestHandler):
        def body(self) -> bytes:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            return gzip.decompress(body) if self.headers["Content-Encoding"] else body

        def answer(self, **data: Any) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

        def do_PUT(self) -> None:
            self.body()
            self.answer()

        def do_POST(self) -> None:
            request = json.loads(self.body())
            received.append(request)
            names = (request.get("variables") or {}).get("files", [])
            project = {"name": "parity", "entity": {"name": "me"}}
            self.answer(
                upsertBucket={"bucket": {"id": "1", "name": "run", "project": project}},
                createRunFiles={"files": [{"name": name, "uploadUrl": f"{url}/{name}"} for name in names]},
            )

    run.train()
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{service.server_port}"
        run.wandb(
            "sync", run.folder / "wandb", WANDB_BASE_URL=url, WANDB_API_KEY="0" * 40, WANDB_MODE="online"
        )
        service.shutdown()

    def uploaded(name: str) -> list[Any]:
        files = [request["files"][name] for request in received if name in request.get("files", {})]
        return [json.loads(line) for file in files for line in file["content"]]

    created = next(request["variables"] for request in received if "upsertBucket" in request.get("query", ""))
    assert (created["project"], created["displayName"]) == ("parity", "tiny run")
    assert json.loads(created["config"])["max_steps"]["value"] == STEPS
    assert curves_of_rows(uploaded("wandb-history.jsonl")) == run.grouped_curves()
    summary = uploaded("wandb-summary.json")[-1]
    assert (summary["train/loss"], summary["samples/1/text"]) == (run.lines()[-1]["loss"], run.last_reply())
    assert [request["exitcode"] for request in received if request.get("complete")] == [0]
