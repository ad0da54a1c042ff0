"""The sampler, its priors and the summaries of its draws."""
