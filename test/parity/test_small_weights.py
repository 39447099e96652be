"""Four-bit weights give the losses of bitsandbytes, and 16-bit runs stay near fp32's."""

import pytest
import torch
from peft import PeftModel

import torch_reference as reference

CLOSE = 0.01  # as a share of the loss


@pytest.fixture
def model_name() -> str:
    """One model, as bitsandbytes is slow on a CPU. The tiny reference models cover GPT-2."""
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_qlora_follows_peft_on_bitsandbytes(lathe, model_name, rows, same_training, tmp_path, assert_close):
    torch.manual_seed(0)
    start = tmp_path / "start"
    adapted = reference.add_lora(reference.load_4bit(model_name), rank=8, alpha=16, b_std=0.01)
    adapted.save_pretrained(start)
    expected = reference.train(adapted, rows, learning_rate=1e-4)["loss"]

    output, steps = lathe.train(
        model=model_name,
        data=rows,
        method="qlora",
        quantization="nf4",
        adapter=start,
        learning_rate=1e-4,
        **same_training,
    )

    assert_close("20 losses", [step["loss"] for step in steps], expected, CLOSE * min(expected))
    ours = lathe.evaluate(model=model_name, adapter=output, quantization="nf4", data=rows)["loss"]
    in_peft = reference.evaluate(PeftModel.from_pretrained(adapted.unload(), output).eval(), rows)
    assert_close("loss of the saved adapter", [ours], [in_peft], 1e-3)


def test_a_checkpoint_of_bitsandbytes_has_its_loss(lathe, model_name, rows, tmp_path, assert_close):
    checkpoint = tmp_path / "nf4"
    model = reference.load_4bit(model_name)
    model.save_pretrained(checkpoint)
    expected = reference.evaluate(model, rows)

    as_saved = lathe.evaluate(model=checkpoint, data=rows)["loss"]
    quantised_by_lathe = lathe.evaluate(model=model_name, quantization="nf4", data=rows)["loss"]

    assert_close("loss of the checkpoint", [as_saved], [expected], 1e-4)
    assert_close("loss when lathe quantises", [quantised_by_lathe], [expected], 1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_16_bit_loss_is_near_fp32s(lathe, model_name, rows, precision, assert_close):
    wide = lathe.evaluate(model=model_name, data=rows)["loss"]

    narrow = lathe.evaluate(model=model_name, data=rows, precision=precision)["loss"]

    assert narrow != wide
    assert_close("loss against fp32's", [narrow], [wide], CLOSE * wide)
