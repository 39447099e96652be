# QLoRA on Alpaca's instructions, on a CPU. docs/recipes.md says where the numbers come from.
#   lathe train --config example/recipes/alpaca-qlora-cpu.yaml --data alpaca.json
format_version: 1
model: meta-llama/Llama-2-7b-hf
output_dir: out/alpaca-qlora
device: cpu

method: qlora
lora_r: 8
lora_alpha: 16
lora_dropout: 0.05

max_length: 256
global_batch_size: 128
per_device_train_batch_size: 2
num_train_epochs: 3

learning_rate: 3e-5
lr_scheduler_type: cosine
max_grad_norm: 0.3

val_set_size: 2000
eval_steps: 100
save_steps: 100
