"""Estimates of the evidence: from what a run stored, and from new likelihood calls."""
