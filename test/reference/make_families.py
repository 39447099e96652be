"""Writes test/fixtures/families: a tiny model of each further family, and what transformers and PEFT compute.

Usage: python test/reference/make_families.py (after make_models.py, whose models it adds tokens to)
"""

import itertools
import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding
from transformers.models.mpt.modeling_mpt import build_mpt_alibi_tensor

import torch_reference as reference
from make_models import OUTPUT as MODELS
from make_models import VOCABULARY as MODELS_VOCABULARY
from make_models import write_json
from torch_reference import IGNORED, Model, Row

OUTPUT = MODELS.parent / "families"

VOCABULARY = 29
PROMPT_IDS = [5, 3, 17, 8, 8, 21, 2]
NEW_TOKENS = 12

LLAMA_LIKE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 18,
    "intermediate_size": 13,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}
MPT = {"vocab_size": VOCABULARY, "d_model": 12, "n_heads": 6, "n_layers": 2, "max_seq_len": 64}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 2.0, "original_max_position_embeddings": 32}

FAMILIES: dict[str, dict[str, Any]] = {
    "mistral": LLAMA_LIKE | {"head_dim": 10, "sliding_window": 5, "pad_token_id": 3},
    "qwen2": LLAMA_LIKE
    | {
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 7,
        "max_window_layers": 1,
        "rope_parameters": YARN,
    },
    "qwen3": LLAMA_LIKE
    | {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 6,
        "attention_bias": True,
        "use_sliding_window": True,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "granite": LLAMA_LIKE
    | {
        "tie_word_embeddings": True,
        "pad_token_id": 0,
        "mlp_bias": True,
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.7,
        "residual_multiplier": 0.45,
        "logits_scaling": 0.6,
    },
    "mpt": MPT | {"layer_norm_epsilon": 1e-3, "attn_config": {"clip_qkv": 1.5, "softmax_scale": 0.9}},
}

# It relies on llm-foundry's defaults for the biases and for the learnt positions.
FOUNDRY: dict[str, Any] = MPT | {
    "model_type": "mpt",
    "expansion_ratio": 2.25,
    "logit_scale": 0.8,
    "norm_eps": 1e-2,
    "tie_word_embeddings": False,
    "attn_config": {"alibi_bias_max": 5},
    "init_config": {"name": "kaiming_normal_"},
    "auto_map": {"AutoModelForCausalLM": "modeling_mpt.MPTForCausalLM"},
}


def make_rows(ids: list[int]) -> list[Row]:
    generator = random.Random(0)
    rows = [generator.choices(ids, k=length) for length in (21, 3, 40, 9)]
    return [{"input_ids": row, "labels": [IGNORED] * 2 + row[2:]} for row in rows]


def write_rows(path: Path, rows: list[Row]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def fresh(model_type: str, settings: dict[str, Any]) -> Model:
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    return AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def scramble(model: Model) -> Model:
    """Weights far from the usual start, and exact in fp16."""
    torch.manual_seed(1)
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.copy_(parameter.normal_(mean=float(is_gain), std=0.3).half())
    return model


def foundry_mpt(heads: int, alibi: bool, clip_qkv: float | None) -> Model:
    """transformers' MPT, with the parts that only llm-foundry has put in. The weights are always the same."""
    width, inner = FOUNDRY["d_model"], int(FOUNDRY["d_model"] * FOUNDRY["expansion_ratio"])
    settings = {"n_heads": heads, "tie_word_embeddings": False, "attn_config": {"clip_qkv": clip_qkv}}
    model = fresh("mpt", MPT | settings)
    body = model.transformer
    body.wpe = torch.nn.Embedding(FOUNDRY["max_seq_len"], width)
    body.norm_f = torch.nn.LayerNorm(width, FOUNDRY["norm_eps"])
    for block in body.blocks:
        block.norm_1, block.norm_2 = (torch.nn.LayerNorm(width, FOUNDRY["norm_eps"]) for _ in range(2))
        block.attn.Wqkv, block.attn.out_proj = (
            torch.nn.Linear(width, 3 * width),
            torch.nn.Linear(width, width),
        )
        block.ffn.up_proj, block.ffn.down_proj = torch.nn.Linear(width, inner), torch.nn.Linear(inner, width)
    if not alibi:
        body.wte.register_forward_hook(lambda _, __, out: out + body.wpe.weight[: out.shape[1]])
    bias_max = FOUNDRY["attn_config"]["alibi_bias_max"]
    body.build_mpt_alibi_tensor = lambda count, length, device: (
        alibi * build_mpt_alibi_tensor(count, length, bias_max, device)
    )
    model.lm_head.register_forward_hook(lambda _, __, out: out * FOUNDRY["logit_scale"])
    return scramble(model)


def write_reference(folder: Path, model: Model, rows: list[Row]) -> None:
    loss = reference.mean_loss(model, rows)
    loss.backward()
    (folder / "reference").mkdir()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    save_file(gradients, folder / "reference" / "gradients.safetensors")
    greedy_ids = reference.greedy(model, PROMPT_IDS, NEW_TOKENS)
    values = {"loss": loss.item(), "prompt_ids": PROMPT_IDS, "greedy_ids": greedy_ids}
    write_json(folder / "reference" / "values.json", values)


@torch.no_grad()
def write_mpt_logits() -> None:
    """The prompt's last logits, with ALiBi and clip_qkv on and off, at 4 and 6 heads."""
    cases = {}
    for heads, alibi, clip in itertools.product((4, 6), (True, False), (None, 0.5)):
        changes = {"n_heads": heads, "attn_config": {"alibi": alibi, "clip_qkv": clip}}
        models = {"mpt-foundry": foundry_mpt(heads, alibi, clip)}
        if alibi:
            attention = FAMILIES["mpt"]["attn_config"] | {"clip_qkv": clip}
            models["mpt"] = scramble(fresh("mpt", FAMILIES["mpt"] | changes | {"attn_config": attention}))
        for name, model in models.items():
            logits = model(input_ids=torch.tensor([PROMPT_IDS]), use_cache=False).logits[0, -1]
            cases[f"{name}, {heads} heads, alibi {alibi}, clip {clip}"] = {
                "model": name,
                "changes": changes,
                "ids": PROMPT_IDS,
                "logits": [round(logit, 6) for logit in logits.tolist()],
            }
    write_json(OUTPUT / "mpt-logits.json", cases)


def write_ropes() -> None:
    """Each kind of scaling, as it stands after a row of the greatest length."""
    yarn = YARN | {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 512}
    cases = {}
    for name, rope in {
        "linear": {"rope_type": "linear", "factor": 3.0},
        "dynamic": {"rope_type": "dynamic", "factor": 3.0},
        "yarn": yarn,
        "yarn, own ramp": yarn | {"beta_fast": 9.0, "beta_slow": 2.0, "truncate": False},
        "yarn, own amplitude": yarn | {"attention_factor": 1.3},
        "yarn, mscale": yarn | {"mscale": 2.0, "mscale_all_dim": 0.5},
    }.items():
        embedding = LlamaRotaryEmbedding(
            AutoConfig.for_model("llama", head_dim=16, rope_parameters=dict(rope))
        )
        embedding(torch.zeros(1), torch.arange(2048)[None])
        cases[name] = {
            "rope_parameters": rope,
            "frequencies": embedding.inv_freq.tolist(),
            "amplitude": embedding.attention_scaling,
        }
    write_json(OUTPUT / "ropes.json", cases)


def write_starts() -> None:
    """The mean and the deviation of each parameter of a new model."""
    sizes = {"vocab_size": 61, "hidden_size": 48, "num_hidden_layers": 1, "initializer_range": 0.05}
    cases = {}
    for name in ("llama", "gpt2", *FAMILIES):
        settings = sizes | {"num_attention_heads": 2, "pad_token_id": 3}
        if name not in ("gpt2", "mpt"):
            settings |= {"num_key_value_heads": 2, "head_dim": 24, "intermediate_size": 50}
        model = fresh(name, settings)
        cases[name] = {
            "config": settings | {"model_type": name},
            "padding_is_zero": not model.get_input_embeddings().weight[3].any(),
            "parameters": {
                key: [round(value.mean().item(), 4), round(value.std().item(), 4)]
                for key, value in model.named_parameters()
            },
        }
    write_json(OUTPUT / "starts.json", cases)


def write_new_tokens() -> None:
    """Adapters that train the rows of two new tokens and an old one."""
    trained = [MODELS_VOCABULARY + 1, 7, MODELS_VOCABULARY]
    rows = make_rows([*trained, *range(20)])
    write_rows(OUTPUT / "new-tokens.jsonl", rows)
    for name, target in (("llama", "v_proj"), ("llama-untied", "v_proj"), ("gpt2", "c_fc")):
        model = reference.load(MODELS / name)
        model.resize_token_embeddings(MODELS_VOCABULARY + 2, mean_resizing=False)
        is_tied = model.config.tie_word_embeddings
        config = LoraConfig(
            r=1,
            lora_alpha=1,
            target_modules=[target],
            fan_in_fan_out=name == "gpt2",
            trainable_token_indices=trained
            if is_tied
            else {"embed_tokens": trained, "lm_head": trained[::2]},
        )
        adapted = get_peft_model(model, config).eval()
        parameters = {key: value for key, value in adapted.named_parameters() if value.requires_grad}
        torch.manual_seed(0)
        for parameter in parameters.values():
            torch.nn.init.normal_(parameter, std=0.2)
        loss = reference.mean_loss(adapted, rows)
        loss.backward()

        folder = OUTPUT / "new-tokens" / name
        adapted.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink()
        path = folder / "adapter_config.json"
        write_json(path, json.loads(path.read_text()) | {"base_model_name_or_path": None})
        gradients = {
            key.removeprefix("base_model.model.").replace(".default", ""): value.grad
            for key, value in parameters.items()
        }
        save_file(gradients, folder / "gradients.safetensors")
        write_json(folder / "values.json", {"loss": loss.item()})


def main() -> None:
    torch.set_num_threads(1)  # sums in one order, so that a rerun changes no file
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    rows = make_rows(list(range(VOCABULARY)))
    write_rows(OUTPUT / "rows.jsonl", rows)

    for name, settings in FAMILIES.items():
        scramble(fresh(name, settings)).half().save_pretrained(OUTPUT / name)
        write_reference(OUTPUT / name, reference.load(OUTPUT / name), rows)

    folder, model = OUTPUT / "mpt-foundry", foundry_mpt(FOUNDRY["n_heads"], alibi=False, clip_qkv=None)
    folder.mkdir()
    write_json(folder / "config.json", FOUNDRY)
    save_file({key: value.half() for key, value in model.state_dict().items()}, folder / "model.safetensors")
    write_reference(folder, model, rows)

    write_mpt_logits()
    write_ropes()
    write_starts()
    write_new_tokens()
    defaults = {name: AutoConfig.for_model(name).to_diff_dict() for name in ("llama", "gpt2", *FAMILIES)}
    write_json(OUTPUT / "defaults.json", defaults)


if __name__ == "__main__":
    main()
