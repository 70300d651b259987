"""Every call of the likelihood: where it is made, when, and the count of it. None of this changes a draw."""
