# What each space searches from ImageNet weights, beside the cost; each trial learns its widths.
# `stem.module` is the published network to start from, and `stem.resolution` its share of
# data.size. The first value of each is what nas.train takes. `depth`, `n` and `scale` are upper
# bounds, which at their highest leave the network as published.
inception_mobile:
  stem:
    module: [mobilenetv3_large, efficientnet_b0, mobilenetv3_small]
    resolution: &mobile [0.8, 1.0, 0.6, 0.4]  # 128, 160, 96 and 64 px
  stage_d: {depth: [5, 3]}
  stage_e: {n: [5, 3]}
mobilenetv3_large:
  stem: {resolution: *mobile}
  stage_d: {depth: [5, 3]}
  stage_e: {depth: [2, 1], n: [5, 3]}
mobilenetv3_small:
  stem: {resolution: *mobile}
  stage_d: {depth: [2, 1], n: [5, 3]}
efficientnet_b0:
  stem: {resolution: *mobile}
  stage_d: {depth: [5, 3]}
  stage_e: {depth: [4, 2], n: [5, 3]}
mixnet_s:
  stem: {resolution: *mobile}
  stage_e: {depth: [2, 1], n: [9, 5]}
inception_next_atto:
  stem: {resolution: *mobile}
  stage_c: {depth: [6, 4]}

inception_v3:
  stem:
    resolution: &dense [0.77, 1.0, 0.54]  # 107, 139 and 75 px, which fill the grids exactly
  stage_b: {depth: [4, 3, 2], n: [7, 5, 3]}
  stage_c: {depth: [2, 1]}
inception_v4:
  stem: {resolution: *dense}
  stage_b: {depth: [7, 4, 2], n: [7, 5, 3]}
  stage_c: {depth: [3, 1]}
inception_resnet_v2:
  stem: {resolution: *dense}
  stage_b: {depth: [20, 10, 5], n: [7, 5, 3], scale: [0.1, 0.05]}
  stage_c: {depth: [10, 5, 2]}
inception:
  stem:
    module: [mobilenetv3_large, efficientnet_b0, mobilenetv3_small, inception_v3]
    resolution: *mobile
