# Peelle's puzzle. Taking the shared 20% of each measured value gives the biased 0.882; it is taken of the fitted value.
title: Peelle's puzzle
sources:
  norm: {correlation: full}
measurements:
  - {value: 1.5, stat: 10%, sys: {norm: 20%}}
  - {value: 1, stat: 10%, sys: {norm: 20%}}
expect:
  - {method: chi2, value: 1.154, error: 0.2453}
