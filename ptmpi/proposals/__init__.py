"""The moves of the `auto` sampler, and how the proposals behind them are fitted to each chain's draws."""
