"""Monte Carlo estimators on plain arrays, which both warm-up and the analysis of a run use."""
