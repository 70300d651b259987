from collections.abc import Callable
from typing import NamedTuple
from unittest import mock


class Ablation(NamedTuple):
    name: str
    # Where the name is looked up, which for an imported one is the module that imports it.
    module: str
    # A constant, a function, or "Class.method", and what stands in its place to switch the heuristic off.
    attribute: str
    replacement: object
    # Returns whether it passed, and the figure that says so. It is run once however many heuristics share it.
    case: Callable[[], tuple[bool, str]]

    def run_without(self):
        with mock.patch(f"{self.module}.{self.attribute}", self.replacement):
            return self.case()
