"""transformers and PEFT load what lathe saves, for each family, from scratch, and with added tokens."""

import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoTokenizer

import torch_reference as reference
from saved_files import FIXTURES, load_whole, read_rows

FAMILIES = ("mistral", "qwen2", "qwen3", "granite", "mpt")
TRAINING = {"max_steps": 3, "learning_rate": 1e-2}


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_trained_model_loads(lathe, family, method, assert_close):
    base, rows = FIXTURES / "families" / family, read_rows()

    output, steps = lathe.train(model=base, data=rows, method=method, **TRAINING)

    if method == "full":
        saved, ours = load_whole(output), lathe.evaluate(model=output, data=rows)
    else:
        saved = PeftModel.from_pretrained(reference.load(base), output)
        ours = lathe.evaluate(model=base, adapter=output, data=rows)
    assert ours["loss"] < steps[0]["loss"]
    assert_close("loss", [ours["loss"]], [reference.evaluate(saved, rows)], 1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", *FAMILIES])
def test_a_model_from_scratch_loads(lathe, family, tmp_path, assert_close):
    config, rows = tmp_path / "small.json", read_rows()[:2]
    config.write_text(
        json.dumps(json.loads((FIXTURES / "families/starts.json").read_text())[family]["config"])
    )

    output, _ = lathe.train(
        model=config,
        from_scratch=True,
        tokenizer=FIXTURES / "models/llama",
        data=rows,
        method="full",
        **TRAINING,
    )

    saved, tokenizer = load_whole(output), AutoTokenizer.from_pretrained(output)
    assert saved.config.vocab_size == len(tokenizer)
    assert saved.config.eos_token_id == tokenizer.eos_token_id
    ours = lathe.evaluate(model=output, data=rows)["loss"]
    assert_close("loss", [ours], [reference.evaluate(saved, rows)], 1e-4)


@pytest.mark.parametrize("name", ["llama", "llama-untied", "gpt2"])
def test_an_adapter_with_added_tokens_loads_in_peft(lathe, name, assert_close):
    base, rows = FIXTURES / "models" / name, read_rows("new-tokens.jsonl")

    output, _ = lathe.train(
        model=base, data=rows, method="lora", add_tokens=("<call>", "</call>"), **TRAINING
    )

    assert AutoTokenizer.from_pretrained(output).encode("<call></call>") == [331, 332]
    saved = AutoPeftModelForCausalLM.from_pretrained(output, dtype=torch.float32).eval()
    ours = lathe.evaluate(model=base, adapter=output, data=rows)["loss"]
    assert_close("loss", [ours], [reference.evaluate(saved, rows)], 1e-4)
