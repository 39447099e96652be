"""llama.cpp loads what `lathe export --format gguf` writes, and gives the same ids, logits and perplexity."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import gguf
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM

from saved_files import FIXTURES
from torch_reference import IGNORED

PARAGRAPH = json.loads((FIXTURES / "models/hub.json").read_text())["openai-community/gpt2"]["text"]
TEXTS = [
    "In 2024 it cost 1234567.89, or 3 33 333 3333 and 4½.",
    "one\n\ntwo\n\n\n  three \n \n\tfour\r\n\r\n}\n\n",
    "我想在apple工作1314151天～ 日本語のテキスト。한국어",
    "I'll say HE'S right, we'Ve (camelCase/snake_case)... 🦙!\n/path",
    "def f(x):\n    if x:\n        return  x+1   ",
    PARAGRAPH[:150],
]

# 8 heads and 2 kv heads: a permutation that confuses the two is right by luck where kv heads² = heads.
LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
MPT = {"d_model": 96, "n_layers": 2, "n_heads": 6, "max_seq_len": 256}
STRETCHED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
YARN = STRETCHED | {"rope_type": "yarn"}
FAMILIES = {
    "llama": LLAMA | {"tie_word_embeddings": True},
    "mistral": LLAMA | {"head_dim": 16, "sliding_window": 128},
    "qwen2": LLAMA | {"tie_word_embeddings": True},
    "qwen3": LLAMA | {"head_dim": 16},
    "granite": LLAMA
    | {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.4,
        "logits_scaling": 0.7,
    },
    "gpt2": GPT2,
    "mpt": MPT,
}
VARIANTS = {
    "llama-biases": LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 12},
    "llama-linear": LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}},
    "llama-llama3": LLAMA
    | {
        "rope_parameters": STRETCHED
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    },
    "llama-yarn": LLAMA | {"rope_parameters": YARN},
    "llama-yarn-ramp": LLAMA | {"rope_parameters": YARN | {"beta_fast": 4.0, "truncate": False}},
    "qwen2-yarn": LLAMA | {"rope_parameters": YARN | {"attention_factor": 1.4}},
    "granite-yarn-ramp": FAMILIES["granite"] | {"rope_parameters": YARN | {"beta_slow": 0.1}},
    "gpt2-scales": GPT2 | {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False},
    "mpt-scales": MPT | {"attn_config": {"softmax_scale": 0.5, "clip_qkv": 1.5}},
}
IDS = [(37 * index * index + 11 * index) % 331 for index in range(96)]
# Of the logits' norm. llama.cpp keeps keys and values in f16 whatever the weights' type, and rounds
# activations to eight bits beside block types.
TOLERANCES = {"f32": 5e-3, "f16": 5e-3, "bf16": 0.03, "q8_0": 0.05, "q4_0": 0.4}


class LlamaCpp:
    def __init__(self, prefix):
        self.prefix = prefix

    def run(self, *command, stdin=""):
        result = subprocess.run(
            list(map(str, command)),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    def ask(self, files, **request):
        library = next(self.prefix.glob("lib*/libllama.*"))
        probe = Path(__file__).with_name("llama_cpp_probe.py")
        return json.loads(self.run(sys.executable, probe, library, *files, stdin=json.dumps(request)).stdout)

    def encode(self, model, texts):
        return self.ask([model], texts=texts)

    def logits(self, *files):
        return torch.tensor(self.ask(files, ids=IDS))

    def perplexity(self, model, text, context, adapter=None):
        """Over the second half of each whole piece of `context` tokens."""
        command = [self.prefix / "bin/llama-perplexity", "-m", model, "-p", text, "--no-escape", "-t", 1]
        command += ["-c", context, "-b", context, *(["--lora", adapter] if adapter else [])]
        for _ in range(20):  # on a busy machine it may exit before its logging thread has printed the result
            if found := re.search(r"Final estimate: PPL = ([\d.]+)", self.run(*command).stderr):
                return float(found[1])
        pytest.fail("llama-perplexity printed no estimate")

    @contextmanager
    def serve(self, model):
        """Gives a function that posts to llama-server."""
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            port = reserved.getsockname()[1]

        def post(path, **body):
            for _ in range(300):
                assert server.poll() is None, "llama-server has exited"
                with suppress(ConnectionRefusedError), closing(HTTPConnection("127.0.0.1", port)) as link:
                    link.request("POST", path, json.dumps(body))
                    if (reply := link.getresponse()).status != 503:  # which means that it is still loading
                        return json.load(reply)
                time.sleep(0.1)
            pytest.fail("llama-server did not start")

        options = ["--host", "127.0.0.1", "--port", str(port), "--jinja", "--offline", "-t", "1", "-c", "256"]
        with subprocess.Popen([self.prefix / "bin/llama-server", "-m", model, *options]) as server:
            try:
                yield post
            finally:
                server.kill()


@pytest.fixture
def llama_cpp():
    if "LATHE_LLAMA_CPP" in os.environ:
        return LlamaCpp(Path(os.environ["LATHE_LLAMA_CPP"]))
    if program := shutil.which("llama-perplexity"):
        return LlamaCpp(Path(program).resolve().parents[1])
    give_up = pytest.fail if "LATHE_REQUIRE_LLAMA_CPP" in os.environ else pytest.skip
    return give_up("llama.cpp is not on PATH, and LATHE_LLAMA_CPP does not name its prefix")


@pytest.fixture
def export(lathe, tmp_path):
    def run(model, dtype, **options):
        output = tmp_path / f"{len(list(tmp_path.glob('*.gguf')))}.gguf"
        lathe.run("export", model=model, format="gguf", dtype=dtype, output=output, **options)
        return output

    return run


@pytest.fixture
def assert_logits(record_property):
    def check(what, theirs, model, tolerance):
        with torch.no_grad():
            expected = model(input_ids=torch.tensor([IDS]), use_cache=False).logits[0]
        error = ((theirs - expected).norm() / expected.norm()).item()
        record_property(what, f"logits differ by {error:.1e} of their norm")
        assert error < tolerance, what

    return check


@pytest.fixture
def perplexities(lathe, llama_cpp, record_property):
    def measure(what, file, text=PARAGRAPH[:400], lora=None, **model):
        """llama-perplexity's, over that of `lathe eval` on the same targets."""
        context = 64
        ids = text_ids(lathe, model["model"], [text])[0]
        pieces = [ids[start : start + context] for start in range(0, len(ids) - context + 1, context)]
        unscored = context // 2 + 1
        rows = [{"input_ids": piece, "labels": [IGNORED] * unscored + piece[unscored:]} for piece in pieces]
        ours = math.exp(lathe.evaluate(data=rows, **model)["loss"])
        theirs = llama_cpp.perplexity(file, text, context, lora)
        record_property(what, f"perplexity {theirs:.4f} against lathe's {ours:.4f}")
        return theirs / ours

    return measure


def text_ids(lathe, model, texts):
    """Without the EOS that ends a row. The texts must fit the model's context."""
    rows = lathe.run("data", model=model, data=[{"text": text} for text in texts], jsonl=True)
    return [row["input_ids"][:-1] for row in rows]


def make_model(name, folder, vocabulary=352):
    """Every weight is random, biases and norms too. The tokenizer has 331 tokens."""
    torch.manual_seed(0)
    settings = json.loads(json.dumps((FAMILIES | VARIANTS)[name]))  # transformers changes what it is given
    config = AutoConfig.for_model(
        name.split("-")[0], vocab_size=vocabulary, bos_token_id=None, eos_token_id=None, **settings
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    for key, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and key.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.12)
    model.save_pretrained(folder)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "models/gpt2" / file, folder)
    return model


def make_adapter(model, folder, **settings):
    settings = {"r": 16, "lora_alpha": 16, "target_modules": "all-linear"} | settings
    adapted = get_peft_model(model, LoraConfig(fan_in_fan_out=model.config.model_type == "gpt2", **settings))
    for key, parameter in adapted.named_parameters():
        if "lora_" in key:
            torch.nn.init.normal_(parameter, std=0.06)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
def test_logits_match(name, llama_cpp, export, assert_logits, tmp_path):
    model = make_model(name, tmp_path / "model")

    assert_logits("f32", llama_cpp.logits(export(tmp_path / "model", "f32")), model, TOLERANCES["f32"])


@pytest.mark.parametrize("family", FAMILIES)
def test_perplexity_at_f16_is_within_one_percent(family, export, perplexities, tmp_path):
    folder = tmp_path / "model"
    make_model(family, folder)

    assert perplexities("f16", export(folder, "f16"), model=folder) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_every_type_has_the_packages_bytes_and_is_close(family, llama_cpp, export, assert_logits, tmp_path):
    model = make_model(family, tmp_path / "model")
    exact = {
        tensor.name: tensor.data for tensor in gguf.GGUFReader(export(tmp_path / "model", "f32")).tensors
    }

    for dtype in ("f16", "bf16", "q8_0", "q4_0"):
        file = export(tmp_path / "model", dtype)
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
        assert tensors["blk.0.ffn_up.weight"].tensor_type.name == dtype.upper()
        for name, tensor in tensors.items():
            assert tensor.data.tobytes() == gguf.quantize(exact[name], tensor.tensor_type).tobytes(), name
        assert_logits(dtype, llama_cpp.logits(file), model, TOLERANCES[dtype])


def test_an_mpt_of_llm_foundry_without_a_tokenizer(lathe, llama_cpp, export, assert_close):
    """It has biases, learned positions and a logit scale, which transformers' class lacks."""
    folder, ids = FIXTURES / "families/mpt-foundry", [token % 29 for token in IDS[:64]]

    logits = torch.tensor(llama_cpp.ask([export(folder, "f32")], ids=ids))

    theirs = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:])).item()
    ours = lathe.evaluate(model=folder, data=[{"input_ids": ids, "labels": ids}])["loss"]
    assert_close("loss", [ours], [theirs], 2e-3)


@pytest.mark.parametrize("name", [*FAMILIES, "gpt2-scales"])
def test_an_rslora_adapter_matches_alone_and_merged(name, llama_cpp, export, assert_logits, tmp_path):
    """Rank and alpha are 16, so the scale is 4."""
    base, adapter = tmp_path / "model", tmp_path / "adapter"
    model = make_adapter(make_model(name, base), adapter, use_rslora=True)
    plain = export(base, "f16")

    alone = llama_cpp.logits(plain, export(base, "f16", adapter=adapter, adapter_only=True))

    assert_logits("--lora", alone, model, TOLERANCES["f16"])
    assert_logits("merged", llama_cpp.logits(export(base, "f16", adapter=adapter)), model, TOLERANCES["f16"])
    assert (alone - llama_cpp.logits(plain)).norm() > 0.5 * alone.norm(), "the adapter must matter"


def test_an_adapter_of_every_type_is_close(llama_cpp, export, assert_logits, perplexities, tmp_path):
    base, adapter = tmp_path / "model", tmp_path / "adapter"
    model = make_adapter(make_model("llama", base), adapter, r=32)
    plain = export(base, "f32")
    files = {dtype: export(base, dtype, adapter=adapter, adapter_only=True) for dtype in TOLERANCES}

    for dtype, file in files.items():
        assert_logits(dtype, llama_cpp.logits(plain, file), model, min(TOLERANCES[dtype], 0.1))
    ratio = perplexities("--lora", plain, lora=files["f16"], model=base, adapter=adapter)
    assert ratio == pytest.approx(1, abs=0.01)


def test_an_adapter_on_untied_tables_matches(llama_cpp, export, assert_logits, tmp_path):
    base, adapter = tmp_path / "model", tmp_path / "adapter"
    model = make_adapter(
        make_model("granite", base), adapter, target_modules=["embed_tokens", "lm_head"], lora_alpha=64
    )

    theirs = llama_cpp.logits(export(base, "f16"), export(base, "f16", adapter=adapter, adapter_only=True))

    assert_logits("--lora", theirs, model, TOLERANCES["f16"])


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_a_merge_that_unties_the_head_matches(family, llama_cpp, export, assert_logits, tmp_path):
    base, adapter = tmp_path / "model", tmp_path / "adapter"
    model = make_adapter(make_model(family, base), adapter, target_modules=["lm_head"], lora_alpha=64)

    assert_logits("merged", llama_cpp.logits(export(base, "f16", adapter=adapter)), model, TOLERANCES["f16"])


def words(digits):
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(*steps, use_regex=False):
    return pre_tokenizers.Sequence(
        [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)]
    )


def split_on(regex):
    return byte_level(pre_tokenizers.Split(Regex(regex), "isolated"))


def save_tokenizer(tokenizer, folder, **special):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(special))


def test_each_pre_tokenizer_gives_lathes_ids(lathe, llama_cpp, export, tmp_path):
    """The merges are learned from unsplit text, so they cross every seam of a split."""
    folder = tmp_path / "model"
    make_model("llama", folder, vocabulary=800)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=alphabet, special_tokens=["<s>", "</s>"], max_token_length=6
    )
    tokenizer.train_from_iterator(TEXTS[:-1], trainer)
    tokenizer.add_tokens(["snake_"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    seen = []

    for name, steps, ignore_merges in [
        ("gpt-2", byte_level(use_regex=True), False),
        ("smollm", byte_level(pre_tokenizers.Digits(individual_digits=True), use_regex=True), False),
        ("qwen2", split_on(words(r"\p{N}")), False),
        ("llama-bpe", split_on(words(r"\p{N}{1,3}")), True),
        (
            "dbrx",
            byte_level(pre_tokenizers.Split(Regex(words(r"\p{N}{1,3}")), "removed", invert=True)),
            False,
        ),
        ("tekken", split_on(TEKKEN), True),
    ]:
        tokenizer.pre_tokenizer, tokenizer.model.ignore_merges = steps, ignore_merges
        save_tokenizer(tokenizer, folder, eos_token="</s>")
        file, ours = export(folder, "f16"), text_ids(lathe, folder, TEXTS)
        assert gguf.GGUFReader(file).fields["tokenizer.ggml.pre"].contents() == name
        assert llama_cpp.encode(file, TEXTS) == ours, name
        seen.append(str(ours))
    assert len(set(seen)) >= 5, "the texts must tell the five ways to split apart"


def test_llama_2s_vocabulary_gives_the_ids_of_lathe_and_of_llama_cpp(lathe, llama_cpp, export, tmp_path):
    if "LATHE_TEST_DATA" not in os.environ:
        pytest.skip("LATHE_TEST_DATA does not name a folder that holds data/tokenizer-vectors")
    path = Path(os.environ["LATHE_TEST_DATA"]) / "data/tokenizer-vectors/ggml-vocab-llama-spm.gguf"
    fields = gguf.GGUFReader(path).fields
    tokens, scores = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "scores"))
    ids = {token: index for index, token in enumerate(tokens)}
    by_score = sorted(tokens, key=lambda token: -scores[ids[token]])
    cuts = ((token[:cut], token[cut:]) for token in by_score for cut in range(len(token) - 1, 0, -1))
    merges = [pair for pair in cuts if pair[0] in ids and pair[1] in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    folder = tmp_path / "model"
    make_model("mistral", folder, vocabulary=len(tokens))
    save_tokenizer(tokenizer, folder, eos_token="</s>")
    vectors = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[1, *map(int, line.split())] for line in Path(f"{path}.out").read_text().splitlines()]

    theirs = llama_cpp.encode(export(folder, "f16"), TEXTS + vectors)

    assert theirs == text_ids(lathe, folder, TEXTS) + expected


@pytest.mark.parametrize("tokenizer", ["byte-level", "sentencepiece"])
def test_the_server_gives_a_chat_its_training_ids(tokenizer, lathe, llama_cpp, export, tmp_path):
    """The template reaches the GGUF through the trained folder alone."""
    base = tmp_path / "model"
    make_model("llama", base, vocabulary=544)
    shutil.copytree(FIXTURES / "data" / tokenizer, base, dirs_exist_ok=True)
    template = FIXTURES / "data/templates/chatml.jinja"
    roles = ("system", "user", "assistant", "user", "assistant")
    messages = [
        {"role": role, "content": text}
        for role, text in zip(roles, ["Be brief.", "1+23?", "24", "你好\n\nhi", "Hello"], strict=True)
    ]
    data = [{"messages": messages}]
    trained, _ = lathe.train(model=base, data=data, chat_template=template, method="lora", max_steps=1)
    row = lathe.run("data", model=base, data=data, chat_template=template, jsonl=True)[0]

    with llama_cpp.serve(export(base, "f16", adapter=trained)) as post:
        prompt = post("/apply-template", messages=messages[:-1])["prompt"]
        theirs = post("/tokenize", content=prompt + "Hello<|im_end|>", add_special=True)["tokens"]

    last_trained = max(index for index, label in enumerate(row["labels"]) if label != IGNORED)
    assert theirs == row["input_ids"][: last_trained + 1]


def test_a_published_model(model_name, lathe, llama_cpp, export, perplexities, gsm8k):
    text = "\n".join([PARAGRAPH, *(row["question"] for row in gsm8k[:3])])
    for dtype, tolerance in {"f16": 0.01, "q8_0": 0.05, "q4_0": 0.5}.items():
        file = export(model_name, dtype)
        assert perplexities(dtype, file, text, model=model_name) == pytest.approx(1, abs=tolerance)
    assert llama_cpp.encode(file, TEXTS) == text_ids(lathe, model_name, TEXTS)
