"""How walkers move, and how the moves are tuned. Nothing here knows of MPI, files or swaps."""
