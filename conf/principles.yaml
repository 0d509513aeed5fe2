# The thresholds of the design principles. nas.describe reports on all six.
principles:
  # The principles that every candidate of a search must follow: a list of names, or all.
  enforce: []
  # By how much channels x height x width may fall within one part: before the second stage, and later.
  gentle_volume: {early: 2.5, late: 3.5}
  # The widest layer's channels for each convolution on the longest path.
  balance: {low: 8, high: 100}
  # The share of a module's input channels that the first spatial filter of a branch may read.
  reduce_first: {share: 0.6}
  # The first stage that may have 1xn and nx1, and the largest n relative to the grid (3 always fits).
  asymmetric_late: {from_stage: 2, n_per_grid: 1}
  # The last stage's channels, relative to the widest stage before it.
  widest_last: {ratio: 1}
  scaled_residuals: {scale: 0.3}
