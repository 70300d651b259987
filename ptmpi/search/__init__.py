"""Finding the posterior's modes, and knowing when to stop looking. docs/auto.md explains the method."""

from ptmpi.search.multistart import ModeSearch

__all__ = ["ModeSearch"]
