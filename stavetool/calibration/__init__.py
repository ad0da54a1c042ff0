"""Thresholds and p-values of the gamma-variance model, from toys or Bartlett's correction."""
