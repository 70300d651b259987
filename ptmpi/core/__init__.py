"""What kernels, ladders and the driver have in common: walkers, their target, random numbers and state."""
