# `auto` is chosen from the data and the device, and stored in the run's config.yaml.
defaults:
  - _self_
  - space: null
  - data/_options
  - data: fashion_subset
  - recipe: fast
  - profile: null

run: auto
seed: 0
device: auto
workers: auto

budget:
  flops: auto
  params: null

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

recipe:
  images: auto
  epochs: null
