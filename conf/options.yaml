# The defaults of all commands; each takes the options that it has a use for. An option that is not
# in conf/ has its default in its section's class, and `--cfg job` shows them all.
# `auto` is chosen from the data and the device, and stored in the run's config.yaml.
defaults:
  - _self_
  - principles
  - data/_options
  - data: fashion_subset
  - augment: null
  - recipe: fast
  - launcher: local
  - init: auto
  - profile: null

run: auto
seed: 0
device: auto
workers: auto
metric: auto
checkpoint_minutes: 2
hang_minutes: 10
storage: null
baselines: auto
weights: null

budget:
  flops: auto
  params: null
  latency_ms: null
  # nas.train: higher FLOPs at which a narrowing also leaves a network.
  also: []

search:
  trials: auto
  minutes: null
  sampler: default
  # The short rungs, as shares of the full length, and the share of trials that climbs from each.
  rungs: auto
  keep: 0.25

compare:
  seeds: 3
  budgets: auto
  # Whether baselines use up the budget, block by block, where one width for all leaves a gap.
  fill: true
  # Each entrant trains at the best of these multiples of the learning rate, on validation data.
  rates: [1]

recipe:
  images: auto
  epochs: null

# nas.train and nas.describe
arch: null
knobs: {}

# nas.describe
channels: auto
classes: auto
out: auto

# nas.ablate
claims: null
only: []
