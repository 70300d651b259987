"""A model on its way to a new process, with what it needs in order to behave there as it does here."""

import multiprocessing
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from inspect import getattr_static
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from ptmpi.model import Model


class ModelCopy:
    def __init__(self, model: Model) -> None:
        # cloudpickle carries lambdas, closures and whatever a notebook or a script has defined. The copies of a
        # script's functions share their globals, so an empty function leads to them.
        self._pickled = cloudpickle.dumps((model, FunctionType((lambda: None).__code__, vars(sys.modules["__main__"]))))
        # All else goes by its module's name, which may not lead to the file: a config loads files by their paths.
        loaders = {name: _loader(module) for name, module in sys.modules.copy().items() if "." not in name}
        self._files = {
            name: loader.path
            for name, loader in loaders.items()
            if type(loader) is SourceFileLoader and loader.name == name
        }
        self._start_method = multiprocessing.get_start_method(allow_none=True)

    def rebuild(self) -> Model:
        """In the new process."""
        sys.meta_path.insert(0, self)
        multiprocessing.set_start_method(self._start_method, force=True)
        model, of_script = cloudpickle.loads(self._pickled)
        # A likelihood's own pool finds the script's functions by name. Only forked members could.
        if (self._start_method or multiprocessing.get_all_start_methods()[0]) == "fork":
            sys.modules["__main__"] = script = ModuleType("__main__")
            vars(script).update(of_script.__globals__)
        return model

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """For the import system."""
        if name not in self._files:
            return None
        return spec_from_file_location(name, self._files[name], loader=SourceFileLoader(name, self._files[name]))


def _loader(module: Any) -> Any:
    """Without waking a module that loads lazily."""
    return getattr(getattr_static(module, "__spec__", None), "loader", None)
