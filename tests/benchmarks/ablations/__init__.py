"""Each module lists, as `ABLATIONS`, the heuristics of one part of `auto`, with a case that fails without each."""
