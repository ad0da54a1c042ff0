# The slope is known.
title: A line with a known slope
model: a + b*x
parameters:
  b: {fixed: 0.06}
measurements:
  - {x: 1, value: 1.33, stat: 0.06}
  - {x: 2, value: 1.36, stat: 0.06}
  - {x: 3, value: 1.47, stat: 0.06}
  - {x: 4, value: 1.46, stat: 0.06}
  - {x: 5, value: 1.59, stat: 0.06}
  - {x: 6, value: 1.58, stat: 0.06}
expect:
  - {method: chi2, parameter: a, value: 1.2550, error: 0.0245}
