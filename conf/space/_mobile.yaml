# What the spaces of the hand-designed mobile networks have in common. A value fixes a knob, a list
# gives its choices and {low, high} its interval.
stem:
  resolution: [1.0, 0.85, 0.7]
  width: &width {low: 0.5, high: 2, log: true}

stages:
  depth: {low: 1, high: 6, log: true}
  width: *width

reductions:
  width: *width

top:
  width: *width
