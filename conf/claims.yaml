# The papers' claims, for nas.ablate. In each, the first variant is the control and the others are
# compared with it. A variant lists what it changes in the hand-designed network and the recipe.
# A claim about knobs that a family lacks is left out for it.
bottlenecks:
  claim: 1x1 bottlenecks make better use of FLOPs than the naive module
  variants:
    naive module: {stages.naive: true}
    1x1 bottlenecks: {stages.naive: false}

factorization:
  claim: Two 3x3 beat one 5x5, and more so with a ReLU between them
  variants:
    5x5: {stages.factorization: 5x5}
    two 3x3, no ReLU between: {stages.factorization: 3x3_linear}
    two 3x3: {stages.factorization: 3x3}

length:
  claim: On the middle grid, longer 1xn and nx1 filters do better
  common: {stage_b.factorization: asymmetric}
  variants:
    n = 3: {stage_b.n: 3}
    n = 5: {stage_b.n: 5}
    n = 7: {stage_b.n: 7}

reduction:
  claim: Reducing the grid in parallel beats both serial orders
  variants:
    parallel: {reductions.order: parallel}
    pool, then convolve: {reductions.order: pool_first}
    convolve, then pool: {reductions.order: conv_first}

# All three grow out of one small network: one block a stage, at the width of `deeper only`.
scaling:
  claim: Growing width and depth together beats growing either alone
  variants:
    both: {stages.depth: 2}
    deeper only: {stages.depth: 4}
    wider only: {stages.depth: 1}

bank:
  claim: An expanded filter bank helps on the coarsest grid
  common: {stage_c.factorization: asymmetric}
  variants:
    1xn, then nx1: {stage_c.bank: false}
    1xn beside nx1: {stage_c.bank: true}

auxiliary:
  claim: An auxiliary classifier helps, and more so with batch normalization
  variants:
    no auxiliary head: {recipe.auxiliary: null}
    plain head: {recipe.auxiliary: plain}
    normalized head: {recipe.auxiliary: bn}

label_smoothing:
  claim: Label smoothing helps
  variants:
    no smoothing: {recipe.label_smoothing: 0}
    smoothing of 0.1: {recipe.label_smoothing: 0.1}

batch_norm:
  claim: Batch normalization helps
  # Each variant trains at the best of these multiples of the learning rate, on validation data.
  rates: [0.3, 1, 3]
  variants:
    no normalization: {recipe.batch_norm: false}
    batch normalization: {recipe.batch_norm: true}

residual:
  claim: Residual modules learn faster, and should be scaled by 0.1 to 0.3
  variants:
    plain: {stages.residual: false}
    scale 0.1: {stages.residual: true, stages.scale: 0.1}
    scale 0.2: {stages.residual: true, stages.scale: 0.2}
    scale 0.3: {stages.residual: true, stages.scale: 0.3}
    scale 1.0: {stages.residual: true, stages.scale: 1.0}

branches:
  claim: Several depthwise branches beat one
  common: {stages: {identity: 0, small: 1, large: 0, band: 0, n: 5}}
  variants:
    one 3x3: {}
    one 5x5: {stages.small: 0, stages.large: 1}
    3x3 and 5x5: {stages.large: 1}
    all four branches: {stages.identity: 1, stages.large: 1, stages.band: 1}
