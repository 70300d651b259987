"""The name by which ptmpi.search and ptmpi.proposals still know `Reparameterisation`."""

from ptmpi.transforms import Reparameterisation as Chart

__all__ = ["Chart"]
