"""Real models give the same losses, tokens and training curves in lathe as in transformers and PEFT."""

import pytest
import torch
from peft import PeftModel

import torch_reference as reference
from saved_files import load_whole

NEW_TOKENS = 24


def test_loss(lathe, model_name, sample, rows, assert_close):
    rows.append({"input_ids": sample["input_ids"] * 5, "labels": sample["input_ids"] * 5})

    result = lathe.evaluate(model=model_name, data=rows)

    assert result["tokens"] == reference.count_targets(rows)
    assert_close("loss", [result["loss"]], [reference.evaluate(reference.load(model_name), rows)], 1e-4)


def test_greedy_tokens(lathe, model_name, sample):
    result = lathe.generate(model=model_name, prompt=sample["prompt"], raw=True, max_new_tokens=NEW_TOKENS)

    assert result["prompt_ids"] == sample["prompt_ids"]
    assert result["ids"] == reference.greedy(reference.load(model_name), sample["prompt_ids"], NEW_TOKENS)


def test_full_training_follows_pytorch_and_loads_in_transformers(
    lathe, model_name, rows, same_training, assert_close
):
    expected = reference.train(reference.load(model_name), rows, learning_rate=2e-5)

    output, steps = lathe.train(
        model=model_name, data=rows, method="full", learning_rate=2e-5, **same_training
    )

    assert_close("20 losses", [step["loss"] for step in steps], expected["loss"], 1e-3)
    assert [step["grad_norm"] for step in steps] == pytest.approx(expected["grad_norm"], rel=1e-2)
    saved = load_whole(output)
    ours = lathe.evaluate(model=output, data=rows)["loss"]
    assert ours < steps[0]["loss"]
    assert_close("loss of the saved model", [ours], [reference.evaluate(saved, rows)], 1e-4)


def test_lora_training_follows_peft_and_loads_in_peft(
    lathe, model_name, rows, same_training, tmp_path, assert_close
):
    torch.manual_seed(0)
    start = tmp_path / "start"
    adapted = reference.add_lora(reference.load(model_name), rank=8, alpha=16, b_std=0.01)
    adapted.save_pretrained(start)
    expected = reference.train(adapted, rows, learning_rate=3e-4)

    output, steps = lathe.train(
        model=model_name, data=rows, method="lora", adapter=start, learning_rate=3e-4, **same_training
    )

    assert_close("20 losses", [step["loss"] for step in steps], expected["loss"], 1e-3)
    assert [step["grad_norm"] for step in steps] == pytest.approx(expected["grad_norm"], rel=1e-2)
    saved = PeftModel.from_pretrained(reference.load(model_name), output)
    losses = [reference.evaluate(model, rows) for model in (saved, adapted)]
    assert_close("loss of the saved adapter and of PEFT's own", losses[:1], losses[1:], 1e-3)
