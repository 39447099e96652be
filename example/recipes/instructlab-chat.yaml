# Full fine-tuning on chats, in InstructLab's style. docs/recipes.md says where the numbers come from.
#   lathe train --config example/recipes/instructlab-chat.yaml --data messages.jsonl
format_version: 1
model: instructlab/granite-7b-lab
output_dir: out/instructlab-chat
method: full

max_length: 4096
train_on: assistant  # a row with `unmask: true` trains all but its system turn
global_batch_size: 128
per_device_train_batch_size: 128  # so tokens, not rows, bound a pass; the plan chooses how many
num_train_epochs: 8

learning_rate: 2e-5
lr_scheduler_type: cosine
warmup_steps: 25
adam_beta2: 0.95

val_set_size: 0.02
eval_steps: 50
save_steps: 50
