"""The settings that a run keeps from its first start to its end."""

import json
import secrets
from collections.abc import Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from ptmpi.driver.options import RunOptions
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.model import Model

KEPT_OPTIONS = ("warmup", "thin", "replicas", "keep_hot", "init", "start")


def as_json(value: Any) -> Any:
    """`value` as it comes back from JSON. Objects that have no such form stand as their name."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, PathLike):
            return Path(item).name
        if hasattr(item, "describe"):
            return item.describe()
        return getattr(item, "__name__", type(item).__name__)

    return json.loads(json.dumps(value, default=plain))


def settings_of(model: Model, sampler: Sampler, options: RunOptions, saved: dict[str, Any] | None) -> dict[str, Any]:
    """Raises if they differ from those `saved`. A seed left open is the saved one, or else a new one."""
    run = {name: getattr(options, name) for name in KEPT_OPTIONS}
    if isinstance(run["start"], str | PathLike):
        # By name alone, so that a project may move.
        run["start"] = Path(fspath(run["start"]))
    run["seed"] = options.seed if options.seed is not None else saved["run"]["seed"] if saved else secrets.randbits(32)
    settings = as_json({"model": model.describe(), "sampler": {"name": sampler.name, **sampler.options}, "run": run})
    for key, old, new in _differences("", saved or settings, settings):
        raise InputError(
            f"{options.output} holds a run with other settings: {key} was {old!r:.200} and is now {new!r:.200}. "
            "Choose another output folder, or overwrite this one"
        )
    return settings


def _differences(key: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
    elif json.dumps(old) != json.dumps(new):
        yield key, old, new
