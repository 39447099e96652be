"""Writes test/fixtures/optim/adafactor.json: steps of transformers' Trainer with optim="adafactor".

The loss is linear in the parameters, so their gradients are chosen numbers, and the Trainer supplies the
rest: the optimizer's settings, the clipping, and which parameters decay.

Usage: python test/reference/make_adafactor.py
"""

import json
import tempfile
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "optim" / "adafactor.json"
SETTINGS = {"learning_rate": 0.05, "weight_decay": 0.1, "max_grad_norm": 1.0}
# Of each step's gradients. The large ones are clipped, and a rise makes Adafactor clip its update.
SIZES = [0.01, 0.05, 1.0, 0.02, 3.0, 0.001]


def random_like(parameter: torch.Tensor, size: float) -> torch.Tensor:
    return (torch.randint(-999, 1000, parameter.shape).double() * size / 1000).float()


def numbers(tensor: torch.Tensor, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in tensor.flatten().tolist()]


def make_model() -> torch.nn.Module:
    model = torch.nn.Module()
    model.table = torch.nn.Embedding(6, 3)
    model.linear = torch.nn.Linear(7, 4)
    model.ln_f = torch.nn.LayerNorm(4)
    model.lora_A = torch.nn.Linear(5, 1, bias=False)
    model.experts = torch.nn.Parameter(torch.empty(2, 3, 4))
    for parameter in model.parameters():
        parameter.data = random_like(parameter, 1)
    return model


def main() -> None:
    torch.manual_seed(0)
    model = make_model()
    parameters = dict(model.named_parameters())
    start = {name: numbers(parameter, 4) for name, parameter in parameters.items()}
    gradients = [{name: random_like(p, size) for name, p in parameters.items()} for size in SIZES]
    for step, gradient in enumerate(gradients):
        gradient["table.weight"][[step % 3, 5]] = 0  # tokens that did not occur
    gradients[0]["lora_A.weight"].zero_()  # as while B is zero
    coming = iter(gradients)

    def forward(x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": sum((parameters[name] * g).sum() for name, g in next(coming).items())}

    model.forward = forward
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            optim="adafactor",
            lr_scheduler_type="constant",
            max_steps=len(SIZES),
            save_strategy="no",
            use_cpu=True,
            **SETTINGS,
        )
        Trainer(model, arguments, train_dataset=[{"x": 0}]).train()

    lines = [
        json.dumps(
            {
                "name": name,
                "shape": list(parameter.shape),
                "start": start[name],
                "gradients": [numbers(gradient[name], 4) for gradient in gradients],
                "end": numbers(parameter, 9),
            }
        )
        for name, parameter in parameters.items()
    ]
    FIXTURE.write_text(
        f'{{"settings": {json.dumps(SETTINGS)}, "parameters": [\n' + ",\n".join(lines) + "\n]}\n"
    )


if __name__ == "__main__":
    main()
