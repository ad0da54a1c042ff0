"""The Gaussian mixture: its EM fit, memberships and regions."""
