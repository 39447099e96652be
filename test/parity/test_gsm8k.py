"""From a file of questions and answers to an adapter that helps, with the tokens transformers would use."""

from peft import PeftModel
from transformers import AutoConfig, PreTrainedTokenizerFast

import torch_reference as reference
from torch_reference import IGNORED

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN = "<|im_end|>"
HELD_OUT_ROWS = 16


def load_tokenizer(name):
    """Follows tokenizer.json. AutoTokenizer of transformers 5.9 drops SmolLM2's rule for digits."""
    return PreTrainedTokenizerFast.from_pretrained(name)


def test_text_rows_have_the_same_ids(lathe, model_name, gsm8k, record_property):
    tokenizer = load_tokenizer(model_name)
    eos = AutoConfig.from_pretrained(model_name).eos_token_id
    texts = [f"{row['question']}\n{row['answer']}" for row in gsm8k]

    examples = lathe.run("data", model=model_name, data=[{"text": text} for text in texts], jsonl=True)

    for text, example in zip(texts, examples, strict=True):
        assert example["input_ids"] == [*tokenizer.encode(text), eos], text
    record_property("rows with equal ids", len(examples))


def test_chats_have_the_same_ids_and_train_only_the_answer(lathe, gsm8k, record_property):
    tokenizer = load_tokenizer(CHAT_MODEL)

    examples = lathe.run("data", model=CHAT_MODEL, data=gsm8k, jsonl=True)

    for row, example in zip(gsm8k, examples, strict=True):
        chat = [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]
        assert example["input_ids"] == tokenizer.apply_chat_template(chat, return_dict=False), row
        trained = [label for label in example["labels"] if label != IGNORED]
        assert tokenizer.decode(trained) == row["answer"] + END_OF_TURN
    record_property("rows with equal ids", len(examples))


def test_lora_lowers_the_held_out_loss_and_peft_agrees(lathe, gsm8k, assert_close, record_property):
    held_out, training = gsm8k[:HELD_OUT_ROWS], gsm8k[HELD_OUT_ROWS:]
    before = lathe.evaluate(model=CHAT_MODEL, data=held_out)["loss"]

    adapter, _ = lathe.train(
        model=CHAT_MODEL,
        data=training,
        method="lora",
        max_steps=20,
        per_device_train_batch_size=4,
        learning_rate=1e-3,
    )

    after = lathe.evaluate(model=CHAT_MODEL, adapter=adapter, data=held_out)["loss"]
    record_property("held-out loss", f"{before:.4f} before, {after:.4f} after")
    assert after < before - 0.05
    examples = lathe.run("data", model=CHAT_MODEL, data=held_out, jsonl=True)
    in_peft = reference.evaluate(PeftModel.from_pretrained(reference.load(CHAT_MODEL), adapter), examples)
    assert_close("held-out loss in PEFT", [after], [in_peft], 1e-4)
