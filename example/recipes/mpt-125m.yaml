# Pre-trains MPT-125M on 2.5 billion tokens. docs/recipes.md says where the numbers come from.
#   lathe train --config example/recipes/mpt-125m.yaml --data corpus/
format_version: 1
model: example/recipes/mpt-125m  # holds only config.json; the path starts at the working folder
from_scratch: true
tokenizer: EleutherAI/gpt-neox-20b
output_dir: out/mpt-125m
seed: 17

packing: true
max_length: 2048
global_batch_size: 256  # packs
per_device_train_batch_size: 16
max_steps: 4800

learning_rate: 6e-4
lr_scheduler_type: cosine
warmup_steps: 100
adam_beta1: 0.9
adam_beta2: 0.95
adam_epsilon: 1e-8
weight_decay: 0
max_grad_norm: 1

val_set_size: 1000
eval_steps: 500
save_steps: 500
