"""What a run stores about its search, for the verdict, the summary and the progress line."""

from dataclasses import asdict
from math import ceil
from typing import Any

import numpy as np

from ptmpi.model import Model
from ptmpi.search.budget import REQUIRED_SHARE, SEARCH_SHARE
from ptmpi.search.findings import SearchFindings
from ptmpi.search.optima import WEIGHTY_SHARE
from ptmpi.storage.search_record import ProvisionalMode, SearchRecord
from ptmpi.transforms import Reparameterisation

RECORDED_MODES = 8
WIDTH_DRAWS = 256
# A region that should hold this many draws holds none one time in 20.
EXPECTED_DRAWS = 3.0


def record_of(state: SearchFindings, model: Model, local: bool) -> dict[str, Any]:
    # Without the required points a search has only its share. If arrivals are lacking, it should get twice the calls.
    needed = max(state.required_points / REQUIRED_SHARE, (not state.owed_points) * 2 * state.calls / SEARCH_SHARE)
    # A stage counts its draws when it plans them.
    under_way = state.stage.scattered.from_prior if state.stage and state.stage.scattered else 0
    prior_draws = state.prior_draws - under_way
    record = SearchRecord(
        local=local,
        complete=state.complete,
        needs_ladder=state.inconclusive and not local,
        lacks_points=bool(state.owed_points),
        rough=state.rough,
        calls=state.calls,
        prior_draws=prior_draws,
        climbs=state.started,
        optima=state.numbered,
        weighty_modes=int(np.count_nonzero(state.optima.shares() > WEIGHTY_SHARE)),
        bound=min(1.0, EXPECTED_DRAWS / max(state.effective_draws, 1)),
        prominent_bound=min(1.0, EXPECTED_DRAWS / max(prior_draws, 1)),
        budget_needed=ceil(needed),
        unseen_mass=0.0 if local else state.unseen_mass,
        modes=_provisional_modes(state, model),
    )
    return asdict(record)


def _provisional_modes(state: SearchFindings, model: Model) -> list[ProvisionalMode]:
    """In the user's parameters. Each width is half the change over one standard deviation to either side."""
    optima, space, modes = state.optima, Reparameterisation(model), []
    # A share depends on several coordinates, so its width is that of normal draws.
    sampled = set(model.names)
    shares = [column for column, name in enumerate(model.outputs.declared) if name not in sampled]

    def values(points: np.ndarray) -> np.ndarray:
        x = space.backward(points)[0]
        return model.to_declared(np.clip(x, np.nextafter(model.low, np.inf), np.nextafter(model.high, -np.inf)))

    for row, weight in enumerate(optima.shares()[:RECORDED_MODES].tolist()):
        if weight > WEIGHTY_SHARE:
            factor, peak = optima.factor(row), space.forward(model.wrap(space.backward(optima.mean[[row]])[0]))[0][0]
            point, below, above = values(peak + np.outer([0, -1, 1], state.prior_spread * factor.deviations()))
            sd = np.abs(above - below) / 2
            if shares:
                z = np.random.default_rng(0).normal(size=(WIDTH_DRAWS, model.ndim))
                sd[shares] = values(peak + state.prior_spread * factor.coloured(z))[:, shares].std(axis=0)
            modes.append(ProvisionalMode(weight, point.tolist(), sd.tolist()))
    return modes
