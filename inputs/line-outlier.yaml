# Student's t regression: one outlier drags the chi2 slope and barely moves the gvm one. Synthetic.
title: A line with an outlier
model: a + b*x
r: 0.2
measurements:
  - {x: 1, value: 1.33, error: 0.06}
  - {x: 2, value: 1.36, error: 0.06}
  - {x: 3, value: 1.47, error: 0.06}
  - {x: 4, value: 1.46, error: 0.06}
  - {x: 5, value: 2.4, error: 0.06}
  - {x: 6, value: 1.58, error: 0.06}
expect:
  - {method: chi2, parameter: b, value: 0.1246}
  - {method: gvm, with: {interval: asymptotic}, parameter: b, value: 0.0562, minus: 0.01525, plus: 0.0157, within: 0.0001}
