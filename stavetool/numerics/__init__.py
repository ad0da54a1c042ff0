"""The engine: covariances, fits, profiles, toys and samplers."""
