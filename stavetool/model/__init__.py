"""A Table compiled into one immutable Model: its predictor, nuisance parameters and relations."""
