"""Other tools' ways of calling a sampler, as thin layers over `ptmpi.sample`. docs/migrating.md maps their options."""
