"""Posteriors from real work, and small ones that are hard to search. Each module has `model()` and `check(result)`."""
