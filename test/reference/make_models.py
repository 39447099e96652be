"""Writes test/fixtures/models: three tiny models, and the values that transformers and PEFT compute.

Usage: python test/reference/make_models.py
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, LlamaConfig, PreTrainedTokenizerFast

import torch_reference as reference
from torch_reference import IGNORED, Model, Row

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "models"

VOCABULARY = 331
POSITIONS = 256
NEW_TOKENS = 24
ROW_LENGTHS = (37, 3, 150, 17, 64, 9, 97, 65)

EOS = "<|endoftext|>"  # id 0
SPECIAL_TOKENS = [EOS, "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

PROMPT = "The old lathe in the corner of the workshop"
PARAGRAPH = (
    "The old lathe in the corner of the workshop was built in 1948, and it still turns true. Each morning "
    "the apprentice oils the bed, checks the belt and sets a length of ash between the centres. At 1,200 "
    "revolutions a minute the square edges blur, then vanish; shavings curl over her wrist and settle on "
    'the floor. "Let the tool do the work," says her teacher, who has said little else for thirty years. '
    "By noon there are four table legs on the bench, and no one could tell which was made first."
)


def llama() -> Any:
    return LlamaConfig(
        hidden_size=60,
        intermediate_size=83,
        num_attention_heads=6,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
    )


def llama_untied() -> Any:
    # Of the 7 rotary wavelengths, llama3 scaling keeps two, blends one and stretches four.
    rope = {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 4.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    return LlamaConfig(
        hidden_size=36,
        intermediate_size=51,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=14,
        tie_word_embeddings=False,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=1e-3,
        rope_parameters=rope,
    )


def gpt2() -> Any:
    return GPT2Config(n_embd=39, n_head=3, n_inner=71, embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    """One line for each field."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make_rows() -> list[Row]:
    """Uneven rows: some trained throughout, some after a prompt, and some with gaps as in a chat."""
    generator = random.Random(0)
    rows: list[Row] = []
    for index, length in enumerate(ROW_LENGTHS):
        ids = [generator.randrange(VOCABULARY) for _ in range(length - 1)] + [0]
        untrained = [range(length // 3), range(0), [*range(5), *range(length // 2, 2 * length // 3)]]
        labels = [IGNORED if at in untrained[index % 3] else token for at, token in enumerate(ids)]
        rows.append({"input_ids": ids, "labels": labels})
    return rows


def write_tokenizer(folder: Path, chat_template: str | None) -> None:
    """A byte-level BPE. Padding is eos, and ChatML ends a turn with another token."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([PARAGRAPH, "system\nuser\nassistant\n" * 3], trainer)
    assert bpe.get_vocab_size() == VOCABULARY
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token=EOS, pad_token=EOS, model_max_length=POSITIONS
    )
    tokenizer.chat_template = chat_template
    tokenizer.save_pretrained(folder)
    bpe.save(str(folder / "tokenizer.json"), pretty=False)


@torch.no_grad()
def random_model(config: Any) -> Model:
    """Weights far from the usual start, where attention is flat and norms and biases have no effect."""
    config.update(
        {
            "vocab_size": VOCABULARY,
            "max_position_embeddings": POSITIONS,
            "num_hidden_layers": 2,
            "bos_token_id": None,
            "eos_token_id": 0,
            "pad_token_id": None,
        }
    )
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.normal_(mean=1.0 if is_gain else 0.0, std=1.2 / config.hidden_size**0.5)
    return model


def write_adapter(model: Model, folder: Path) -> None:
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    path = folder / "adapter_config.json"
    config = json.loads(path.read_text())
    config["base_model_name_or_path"] = None  # would be a path on this machine
    config["target_modules"].sort()  # a set, in an order that changes from run to run
    write_json(path, config)


def write_reference(folder: Path, rows: list[Row]) -> None:
    """Every value comes from the model as it was stored, read back in fp32."""
    output = folder / "reference"
    output.mkdir()

    model = reference.load(folder)
    loss = reference.mean_loss(model, rows)
    loss.backward()
    save_file({name: p.grad for name, p in model.named_parameters()}, output / "gradients.safetensors")
    model.zero_grad()

    adapted = reference.add_lora(reference.load(folder), rank=3, alpha=6, b_std=0.05)
    write_adapter(adapted, output / "adapter")

    prompt_ids = AutoTokenizer.from_pretrained(folder).encode(PROMPT)
    values = {
        "loss": loss.item(),
        "tokens": reference.count_targets(rows),
        "adapter_loss": reference.evaluate(adapted, rows),
        "prompt": PROMPT,
        "prompt_ids": prompt_ids,
        "greedy_ids": reference.greedy(model, prompt_ids, NEW_TOKENS),
        "full": reference.train(model, rows, learning_rate=1e-3),
        "lora": reference.train(adapted, rows, learning_rate=1e-2),
    }
    write_json(output / "values.json", values)


def hub_values(name: str) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = reference.load(name)
    input_ids, prompt_ids = tokenizer.encode(PARAGRAPH), tokenizer.encode(PROMPT)
    return {
        "text": PARAGRAPH,
        "input_ids": input_ids,
        "loss": reference.evaluate(model, [{"input_ids": input_ids, "labels": input_ids}]),
        "prompt": PROMPT,
        "prompt_ids": prompt_ids,
        "greedy_ids": reference.greedy(model, prompt_ids, NEW_TOKENS),
    }


def main() -> None:
    torch.set_num_threads(1)  # sums in one order, so that a rerun changes no file
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    rows = make_rows()
    (OUTPUT / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    for name, config, stored_as, shard_size, chat_template in (
        ("llama", llama(), torch.float32, "1GB", CHATML),
        ("llama-untied", llama_untied(), torch.bfloat16, "40KB", CHATML),
        ("gpt2", gpt2(), torch.float16, "1GB", None),
    ):
        torch.manual_seed(0)
        random_model(config).to(stored_as).save_pretrained(OUTPUT / name, max_shard_size=shard_size)
        write_tokenizer(OUTPUT / name, chat_template)
        write_reference(OUTPUT / name, rows)

    write_json(OUTPUT / "hub.json", {name: hub_values(name) for name in reference.HUB_MODELS})


if __name__ == "__main__":
    main()
