# A straight line whose slope is a nuisance parameter. Synthetic; the results are exact.
title: A straight line
model: a + b*x
measurements:
  - {x: 1, value: 1.33, stat: 0.06}
  - {x: 2, value: 1.36, stat: 0.06}
  - {x: 3, value: 1.47, stat: 0.06}
  - {x: 4, value: 1.46, stat: 0.06}
  - {x: 5, value: 1.59, stat: 0.06}
  - {x: 6, value: 1.58, stat: 0.06}
expect:
  - {method: chi2, parameter: a, value: 1.2720, error: 0.0559}
  - {method: chi2, parameter: b, value: 0.0551, error: 0.0143}
  - {method: bayes, parameter: a, value: 1.272, error: 0.0559, within: 0.002}
