# Three laboratories, each with its own shared systematic; one is far off. Synthetic.
title: Three laboratories with shared systematics
r: 0.4
sources:
  sys: {correlation: group}
measurements:
  - {value: 10, stat: 0.5, sys: 1, group: A}
  - {value: 10.6, stat: 0.5, sys: 1, group: A}
  - {value: 9.7, stat: 0.5, sys: 1, group: B}
  - {value: 10.2, stat: 0.5, sys: 1, group: B}
  - {value: 16, stat: 0.5, sys: 1, group: C}
  - {value: 16.5, stat: 0.5, sys: 1, group: C}
expect:
  - {method: chi2, value: 12.1667, error: 0.6124}
  - {method: gvm, with: {interval: asymptotic}, value: 10.4253, minus: 0.6912, plus: 0.7624, statistic: 12.1355, within: 0.001}
  - {method: gmm, k: 2}
