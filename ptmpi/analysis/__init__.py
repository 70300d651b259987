"""What a run found: draws, diagnostics, evidence and pictures."""

from ptmpi.analysis.comparison import compare
from ptmpi.analysis.evidence.estimate import Evidence
from ptmpi.analysis.evidence.methods import check_evidence_methods, record_evidence
from ptmpi.analysis.result import Result, load
from ptmpi.analysis.verdict import Verdict, assess

__all__ = ["Evidence", "Result", "Verdict", "assess", "check_evidence_methods", "compare", "load", "record_evidence"]
