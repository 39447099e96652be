"""transformers and PEFT load every export with no missing or unexpected key, and compute lathe's loss."""

import json

import pytest
from peft import PeftConfig, PeftModel
from transformers import AutoTokenizer

import torch_reference as reference
from saved_files import FIXTURES, load_whole, read_rows

MODELS = ("models/llama", "models/llama-untied", "models/gpt2") + tuple(
    f"families/{name}" for name in ("mistral", "qwen2", "qwen3", "granite", "mpt")
)
PEFTS = json.loads((FIXTURES / "adapters/values.json").read_text())
TRAINING = {"max_steps": 3, "learning_rate": 1e-2}
TABLES = "embed_tokens,lm_head"


def load_merged(folder):
    model = load_whole(folder)
    is_tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert is_tied == json.loads((folder / "config.json").read_text())["tie_word_embeddings"]
    return model


def load_adapter(model, folder, vocabulary):
    if vocabulary != model.config.vocab_size:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    adapted = PeftModel(model, PeftConfig.from_pretrained(folder))
    report = adapted.load_adapter(folder, "default")
    assert not report.missing_keys, report
    assert not report.unexpected_keys, report
    return adapted.eval()


@pytest.fixture
def check(lathe, tmp_path, assert_close):
    """Trains an adapter, and compares PEFT's loss with it, and transformers' with its merge, to lathe's."""

    def run(base, rows, load_base=reference.load, **options):
        adapter, steps = lathe.train(model=base, data=rows, **TRAINING, **options)
        rounding = {"quantization": options["quantization"]} if "quantization" in options else {}
        ours = lathe.evaluate(model=base, adapter=adapter, data=rows, **rounding)["loss"]
        assert ours < steps[0]["loss"]

        lathe.run("export", model=base, adapter=adapter, output=tmp_path / "merged", dtype="f32")
        merged = load_merged(tmp_path / "merged")
        assert_close("merged loss", [ours], [reference.evaluate(merged, rows)], 1e-4)
        if load_base:
            adapted = load_adapter(load_base(base), adapter, merged.config.vocab_size)
            assert_close("adapter's loss", [ours], [reference.evaluate(adapted, rows)], 1e-4)
        return merged

    return run


@pytest.mark.parametrize("kind", ["rslora", "tables", "saved", "qlora"])
@pytest.mark.parametrize("name", MODELS)
def test_each_family(check, name, kind):
    embeddings = "wte" if name.endswith(("gpt2", "mpt")) else "embed_tokens"
    options = {
        "rslora": {"use_rslora": True},
        "tables": {"lora_target_modules": f"all-linear,{embeddings},lm_head"},
        "saved": {"lora_modules_to_save": "lm_head," + ("1.ffn" if name.endswith("mpt") else "1.mlp")},
        # bitsandbytes 0.50 expands this MPT's (12, 48) matrices wrongly on some CPUs.
        "qlora": {"quantization": "nf4", "load_base": None if name.endswith("mpt") else reference.load_4bit},
    }[kind]
    check(FIXTURES / name, read_rows()[:3], lora_r=4, **options)


@pytest.mark.parametrize("name", ["models/llama", "models/gpt2"])
def test_saved_tables_stay_tied_if_told(check, name):
    merged = check(FIXTURES / name, read_rows()[:3], lora_modules_to_save="lm_head", ensure_weight_tying=True)
    assert merged.config.tie_word_embeddings


@pytest.mark.parametrize(
    "options", [{}, {"lora_target_modules": TABLES}, {"lora_modules_to_save": TABLES}], ids=str
)
@pytest.mark.parametrize("name", ["models/llama", "models/llama-untied"])
def test_added_tokens(check, tmp_path, name, options):
    rows = read_rows("new-tokens.jsonl")[:3]
    check(FIXTURES / name, rows, method="lora", add_tokens=("<call>", "</call>"), **options)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged")
    assert tokenizer.encode("<call></call>") == [331, 332]
    assert tokenizer.chat_template == AutoTokenizer.from_pretrained(FIXTURES / name).chat_template


@pytest.mark.parametrize("name", PEFTS)
def test_an_adapter_from_peft_trains_on_and_goes_back(check, name):
    case = PEFTS[name]
    rows = [{"input_ids": case["ids"], "labels": case["ids"]}]
    check(FIXTURES / "families" / case["family"], rows, adapter=FIXTURES / "adapters" / name)


def test_an_adapter_on_a_checkpoint_of_bitsandbytes(check):
    check(FIXTURES / "quantized/gpt2-nf4", read_rows()[:3], load_base=None, method="lora")


def test_a_real_model_in_shards(lathe, model_name, rows, tmp_path, assert_close):
    adapter, _ = lathe.train(model=model_name, data=rows, method="qlora", max_steps=2, learning_rate=1e-3)
    ours = lathe.evaluate(model=model_name, adapter=adapter, data=rows, quantization="nf4")["loss"]
    for dtype, tolerance in (("f32", 1e-4), ("bf16", 5e-2)):
        merged = tmp_path / "merged"
        lathe.run(
            "export",
            model=model_name,
            adapter=adapter,
            output=merged,
            dtype=dtype,
            max_shard_size="100MB",
            overwrite=True,
        )
        assert len(list(merged.glob("model-*-of-*.safetensors"))) > 1
        assert_close(f"loss in {dtype}", [ours], [reference.evaluate(load_merged(merged), rows)], tolerance)
