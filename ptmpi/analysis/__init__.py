"""What a run found: draws, diagnostics, evidence and pictures."""

from ptmpi.analysis.result import Result, load
from ptmpi.analysis.verdict import Verdict, assess

__all__ = ["Result", "Verdict", "assess", "load"]
