# The slope is believed positive and not much above 0.1. Synthetic; the results are from a fine grid.
title: A line with a prior on its slope
model: a + b*x
parameters:
  b: {prior: {exponential: 0.1}}
measurements:
  - {x: 1, value: 1.33, stat: 0.06}
  - {x: 2, value: 1.26, stat: 0.06}
  - {x: 3, value: 1.37, stat: 0.06}
  - {x: 4, value: 1.28, stat: 0.06}
  - {x: 5, value: 1.39, stat: 0.06}
  - {x: 6, value: 1.32, stat: 0.06}
expect:
  - {method: bayes, parameter: a, value: 1.2814, minus: 0.0453, plus: 0.0374, within: 0.002}
