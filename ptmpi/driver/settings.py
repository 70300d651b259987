"""The settings that a run keeps from its first start to its end."""

import json
import secrets
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ptmpi.driver.options import RunOptions
from ptmpi.driver.origin import read_start
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.model import Model

KEPT_OPTIONS = ("warmup", "thin", "replicas", "keep_hot", "init")
SHOWN_STARTS = 8


def described(model: Model, sampler: Sampler, run: dict[str, Any]) -> dict[str, Any]:
    """The settings as they come back from JSON. Objects that have no such form stand as their name."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, PathLike):
            return Path(item).name
        if hasattr(item, "describe"):
            return item.describe()
        return getattr(item, "__name__", type(item).__name__)

    settings = {"model": model.describe(), "sampler": {"name": sampler.name, **sampler.options}, "run": run}
    return json.loads(json.dumps(settings, default=plain))


def settings_of(model: Model, sampler: Sampler, options: RunOptions, saved: dict[str, Any] | None) -> dict[str, Any]:
    """Raises if they differ from those `saved`. A seed left open is the saved one, or else a new one."""
    run = {name: getattr(options, name) for name in KEPT_OPTIONS}
    run["start"] = _start_setting(options.start, model, saved)
    run["seed"] = options.seed if options.seed is not None else saved["run"]["seed"] if saved else secrets.randbits(32)
    settings = described(model, sampler, run)
    # An option that only one of two versions has is no change.
    for key, old, new in differences(saved or settings, settings):
        raise InputError(
            f"{options.output} holds a run with other settings: {key} was {old!r:.200} and is now {new!r:.200}. "
            "Choose another output folder, or overwrite this one"
        )
    return settings


def _start_setting(start: Any, model: Model, saved: dict[str, Any] | None) -> Any:
    """The points themselves, however they were given. An earlier run goes by its name, so that a project may move."""
    if start is None:
        return None
    if isinstance(start, str | PathLike):
        if Path(start).is_dir():
            return Path(start)
        if not Path(start).exists() and saved and saved["run"].get("start") is not None:
            # It was needed only at the beginning.
            return saved["run"]["start"]
    points = read_start(start, model)
    return points if len(points) <= SHOWN_STARTS else f"{len(points)} points of checksum {zlib.crc32(points.tobytes())}"


def differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Between two sets of settings, each of which holds a dict for the model, the sampler and the run."""
    for group, values in new.items():
        for name, value in values.items():
            if name in old[group] and json.dumps(old[group][name], sort_keys=True) != json.dumps(value, sort_keys=True):
                yield f"{group}.{name}", old[group][name], value
