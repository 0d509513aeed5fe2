# Tunes the recipe of one network:
#   wandb sweep --project NAME sweeps/train.yaml
#   wandb agent ENTITY/NAME/SWEEP_ID
name: inception-nas recipe
program: nas.train
method: bayes
run_cap: 40
metric:
  name: val_accuracy
  goal: maximize
parameters:
  recipe.learning_rate: {distribution: log_uniform_values, min: 0.003, max: 0.05}
  recipe.weight_decay: {distribution: log_uniform_values, min: 0.01, max: 0.3}
  recipe.label_smoothing: {distribution: uniform, min: 0.0, max: 0.2}
  recipe.dropout: {distribution: uniform, min: 0.0, max: 0.3}
  knobs.stage_a.depth: {values: [1, 2, 3]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - arch=inception_v3
  - budget.flops=10M
  # nas.train logs only when told to. The agent sets this variable to the sweep's project.
  - wandb.project=${envvar:WANDB_PROJECT}
  - ${args_no_hyphens}
