"""Builds by two compilers give the same losses, and resume each other's checkpoints."""

import os
import shutil
from pathlib import Path

import pytest

from conftest import ROOT, Lathe

MODELS = ROOT / "test/fixtures/models"


@pytest.mark.parametrize("optim", ["adamw", "adamw_8bit", "adafactor"])
def test_two_builds_agree(lathe, tmp_path, assert_close, optim):
    if "LATHE_OTHER_PROGRAM" not in os.environ:
        pytest.skip("LATHE_OTHER_PROGRAM does not name another compiler's build of the command")
    builds = [lathe, Lathe(Path(os.environ["LATHE_OTHER_PROGRAM"]), tmp_path / "other")]
    options = {
        "model": MODELS / "gpt2",
        "data": MODELS / "rows.jsonl",
        "dropout": 0.1,
        "optim": optim,
        "learning_rate": 1e-3,
        "per_device_train_batch_size": 3,
        "max_steps": 20,
        "save_steps": 10,
        "resume": True,
    }

    def losses(build):
        return [step["loss"] for step in build.train(**options)[1]]

    first, second = map(losses, builds)
    assert_close("first loss", second[:1], first[:1], 1e-5)
    assert_close("20 losses", second, first, 1e-3)

    for writer, reader in (builds, reversed(builds)):
        shutil.rmtree(writer.scratch / "trained/checkpoint-20")
        resumed = Lathe(reader.program, writer.scratch)
        earlier = (writer.scratch / "trained/metrics.jsonl").read_text().splitlines()
        assert_close("losses after a resume", losses(resumed), first, 1e-3)
        later = (writer.scratch / "trained/metrics.jsonl").read_text().splitlines()
        assert later[:10] == earlier[:10]
        assert later[10] != earlier[10]
