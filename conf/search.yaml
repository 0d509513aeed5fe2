# `auto` is chosen from the data and the device, and stored in the run's config.yaml.
defaults:
  - _self_
  - space: null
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

data:
  path: null
  size: auto
  split_seed: 0
  cache: ${oc.env:XDG_CACHE_HOME,'~/.cache'}/inception-nas

recipe:
  images: auto
  epochs: null
