"""The Python objects that a config names, as "file.py:name" or "package.module:name"."""

import builtins
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ptmpi.errors import InputError
from ptmpi.model.calls import FAILURES
from ptmpi.model.names import suggestion


class References:
    """Looks up what a config in `folder` refers to. Each file runs once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[Path, ModuleType] = {}

    def path(self, text: str) -> Path:
        return self._folder / Path(text).expanduser()

    def find(self, key: str, reference: str) -> Any:
        source, _, name = (part.strip() for part in reference.rpartition(":"))
        try:
            if not source or not name:
                raise InputError('write it as "file.py:name" or "package.module:name"')
            found = self._module(source)
            for attribute in name.split("."):
                if not hasattr(found, attribute):
                    public = [known for known in dir(found) if not known.startswith("_")]
                    raise InputError(f"{source} has no {attribute!r}; {suggestion(attribute, public)}")
                found = getattr(found, attribute)
        except InputError as error:
            raise InputError(f"{key} = {reference!r}: {error}") from None
        return found

    def exception(self, key: str, reference: str) -> Any:
        """Also takes "ValueError" and "numpy.linalg.LinAlgError"."""
        if ":" not in reference:
            module, _, name = reference.rpartition(".")
            reference = f"{module or builtins.__name__}:{name}"
        return self.find(key, reference)

    def _module(self, source: str) -> Any:
        if not source.lower().endswith(".py"):
            with _importing(self._folder.resolve(), source):
                return pkgutil.resolve_name(f"{source}:")
        path = self.path(source)
        if not path.is_file():
            files = [file.name for file in path.parent.glob("*.py")]
            raise InputError(f"there is no file {path}" + (f"; {suggestion(path.name, files)}" if files else ""))
        path = path.resolve()
        if path not in self._modules:
            self._modules[path] = _run_file(path, source)
        return self._modules[path]


def _run_file(path: Path, source: str) -> ModuleType:
    name = path.stem.replace(".", "_")
    loaded = sys.modules.get(name)
    if loaded and getattr(loaded, "__file__", None) == str(path):
        return loaded
    # A file called signal.py must not take the place of the standard module.
    if loaded or ((other := importlib.util.find_spec(name)) and other.origin != str(path)):
        name = f"_ptmpi_user_{name}"
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    with _importing(path.parent, source):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _importing(folder: Path, source: str) -> Iterator[None]:
    """Siblings come first while the user's code loads, and last afterwards, so that they shadow nothing of ours."""
    entry = str(folder)
    sys.path.insert(0, entry)
    # Many ranks would otherwise race to write bytecode beside the user's files.
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except FAILURES as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(entry)]
        frames = [frame for frame in frames if "site-packages" not in frame.filename and frame.filename != __file__]
        place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise InputError(f"loading {source} failed{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.dont_write_bytecode = caching
        if entry in sys.path:
            sys.path.remove(entry)
        if entry not in sys.path:
            sys.path.append(entry)
