"""How a job lives and ends in its process: signals, time limits and stuck calls."""
