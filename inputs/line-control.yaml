# A control measurement of the slope sharpens the intercept; likelihood and posterior agree.
title: A line with a control measurement of its slope
model: a + b*x
parameters:
  b: {constraint: {value: 0.065, error: 0.01}}
measurements:
  - {x: 1, value: 1.33, stat: 0.06}
  - {x: 2, value: 1.36, stat: 0.06}
  - {x: 3, value: 1.47, stat: 0.06}
  - {x: 4, value: 1.46, stat: 0.06}
  - {x: 5, value: 1.59, stat: 0.06}
  - {x: 6, value: 1.58, stat: 0.06}
expect:
  - {method: chi2, parameter: a, value: 1.2488, error: 0.0377, dof: 5}
  - {method: bayes, parameter: a, value: 1.2488, error: 0.0377, within: 0.002}
