"""Models with components whose answers are known, and the exact-draw rig for them."""

from functools import cache

import numpy as np
from exact_draws import LEVELS, Rig
from scipy import special, stats

import ptmpi
from ptmpi.components.blocks import blocks_of

PLACES = np.array([0.0, 1.3, 2.9])


def two_kinds_log_likelihood(p):
    """Never above 0. The amplitude of a wave adds, and so does the exponential of a bump's `log_size`."""
    waves, bumps = p["waves"], p["bumps"]
    wave = waves["amplitude"][..., None] * np.cos(waves["rate"][..., None] * PLACES + waves["phase"][..., None])
    bump = np.exp(bumps["log_size"])[..., None] * (bumps["shape"][..., None] == np.arange(3))
    if "used" in waves:
        wave, bump = wave * waves["used"][..., None], bump * bumps["used"][..., None]
    residual = wave.sum(axis=-2) + bump.sum(axis=-2) + np.expand_dims(p["offset"], -1) - [2.0, 0.5, -0.5]
    return -0.5 * (residual**2).sum(axis=-1) / p["noise"] ** 2 - np.log(p["noise"] / 0.7)


@cache
def two_kinds(vectorized=True):
    """Fields that are periodic, log-scaled, bounded and whole, and counts whose priors are not flat."""
    wave = {"rate": stats.loguniform(0.3, 3), "amplitude": stats.expon(), "phase": stats.uniform(-1, 2 * np.pi)}
    bump = {"log_size": stats.norm(-0.5, 0.8), "shape": stats.randint(0, 3)}
    priors = {
        "waves": ptmpi.Components(wave, stats.poisson(1.5), largest=4),
        "offset": stats.norm(0, 0.5),
        "bumps": ptmpi.Components(bump, stats.binom(2, 0.4, loc=1)),
        "noise": stats.uniform(0.7, 0.6),
    }
    return ptmpi.Model(two_kinds_log_likelihood, priors, by_name=True, vectorized=vectorized, periodic=["waves.phase"])


def normal_sum(total=4.0, noise=0.3, most=6):
    """Standard normal components whose sum is measured. Returns the model, and the log evidence of each count."""

    def log_likelihood(p):
        residual = (p["terms"]["value"] * p["terms"]["used"]).sum(axis=1) - total
        return -0.5 * (residual / noise) ** 2 - np.log(noise * np.sqrt(2 * np.pi))

    terms = ptmpi.Components({"value": stats.norm()}, stats.poisson(2), largest=most)
    log_evidences = stats.norm.logpdf(total, scale=np.sqrt(np.arange(most + 1) + noise**2))
    return ptmpi.Model(log_likelihood, {"terms": terms}, by_name=True, vectorized=True), log_evidences


def needles(places=(0.2, 0.55, 0.8), masses=(30.0, 1.0, 0.25), width=2e-5, background=0.3, most=6):
    """Each component multiplies the likelihood by `background`, and the first to lie on a needle by much more.

    Needle j holds `masses[j]` of a component's prior times that factor. Returns the model, the posterior of the count,
    and each needle's chance of being occupied, both up to terms of the order of `width`.
    """
    places, masses = np.array(places), np.array(masses)

    def log_likelihood(p):
        x, used = p["lines"]["place"], p["lines"]["used"]
        on = (
            masses
            / (width * np.sqrt(2 * np.pi))
            * np.exp(-0.5 * np.minimum(((x[..., None] - places) / width) ** 2, 200))
        )
        nearest = (on * used[..., None]).max(axis=1)
        return used.sum(axis=1) * np.log(background) + np.log1p(nearest / background).sum(axis=1)

    lines = ptmpi.Components({"place": stats.uniform()}, stats.randint(0, most + 1))

    def by_count(masses, first=0):
        """`first` more components lie on other needles. A polynomial's coefficients sum over the sets of needles."""
        count, taken = np.arange(most + 1)[:, None], first + np.arange(len(masses) + 1)
        return (special.perm(count, taken) * background ** (count - taken) * np.poly(-masses)).sum(axis=1)

    total = by_count(masses).sum()
    chances = [mass * by_count(np.delete(masses, j), 1).sum() / total for j, mass in enumerate(masses)]
    model = ptmpi.Model(log_likelihood, {"lines": lines}, by_name=True, vectorized=True)
    return model, by_count(masses) / total, np.array(chances)


def hidden_lines():
    """Three equal lines, with little noise. At the noise level that hides them, no one or two are worth their prior."""
    rng, places, width = np.random.default_rng(1), np.linspace(0, 1, 30), 0.03

    def signal(centre, height):
        return (height[..., None] * np.exp(-0.5 * ((places - centre[..., None]) / width) ** 2)).sum(axis=-2)

    data = signal(np.array([0.2, 0.5, 0.8]), np.ones(3)) + 0.01 * rng.normal(size=30)

    def log_likelihood(p):
        residual = data - signal(p["c"]["centre"], p["c"]["height"] * p["c"]["used"])
        return -0.5 * (residual**2).sum(axis=1) / p["noise"] ** 2 - 30 * np.log(p["noise"])

    lines = ptmpi.Components({"centre": stats.uniform(), "height": stats.uniform(0, 2)}, stats.poisson(1e-7), largest=4)
    return ptmpi.Model(log_likelihood, {"c": lines, "noise": stats.loguniform(1e-3, 1)}, by_name=True, vectorized=True)


def burst(height):
    """A burst of two points in 2,000. Its two change points are worth nothing apart."""
    data = np.random.default_rng(3).normal(size=2000)
    data[100:102] = height
    sums = np.append(0, data.cumsum())

    def log_likelihood(p):
        inner = np.sort(np.where(p["edges"]["used"], p["edges"]["at"], 2000), axis=1)
        edges = np.pad(inner, ((0, 0), (1, 1)), constant_values=(0, 2000))
        length = np.diff(edges)
        return (4.5 * np.diff(sums[edges]) ** 2 / (1 + 9 * length) - np.log1p(9 * length) / 2).sum(axis=1)

    edges = ptmpi.Components({"at": stats.randint(1, 2000)}, stats.randint(0, 5))
    return ptmpi.Model(log_likelihood, {"edges": edges}, by_name=True, vectorized=True)


class ComponentRig(Rig):
    """It follows the counts, each field's first slot, sum and range, the ordinary parameters and the likelihood."""

    def _features(self, table):
        features = [table[:, self.model.ndim]]
        for block in blocks_of(self.model):
            values = table[:, block.columns]
            features += list(np.nan_to_num(values[:, 0]).T)
            if block.kind:
                spans = np.nan_to_num(np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1))
                features += [block.counts(table), *np.nansum(values, axis=1).T, *spans.T]
        return np.column_stack(features).reshape(len(self.betas), -1, len(features))

    def drift(self, turns, replicas=3000, heat=1.0):
        """NaN differs from itself, so the base class would take every walker to have moved."""
        step, moved = self.step, np.zeros(replicas * len(self.betas), bool)

        def watched(walkers, scan):
            moved[:] |= step(walkers, scan).accepted

        self.step = watched
        try:
            return super().drift(turns, replicas, heat)[0], moved
        finally:
            del self.step

    def _below_quantiles(self, table, reference):
        return (self._features(table) <= np.quantile(self._features(reference), LEVELS, axis=1, keepdims=True)).astype(
            np.int8
        )
