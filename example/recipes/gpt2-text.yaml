# Teaches GPT-2 the style of one text file, such as a book of a megabyte.
#   lathe train --config example/recipes/gpt2-text.yaml --data book.txt
format_version: 1
model: openai-community/gpt2
output_dir: out/gpt2-text
method: full

packing: true
max_length: 512
global_batch_size: 8  # packs
num_train_epochs: 3

learning_rate: 5e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03
weight_decay: 0.01

val_set_size: 0.05
eval_steps: 50
sample_prompts:
  - "It was late in the evening, and"
sample_tokens: 40
