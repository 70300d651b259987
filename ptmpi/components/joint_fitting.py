"""Fitting the proposal for whole states to the cold chain's draws, by EM with sampled matchings."""

import numpy as np
import scipy  # it loads scipy.linalg on first use

from ptmpi.components.blocks import Block
from ptmpi.components.density import responsibilities
from ptmpi.components.joint import CountFit, JointFit, States
from ptmpi.components.normals import Terms, moments, roots
from ptmpi.components.solutions import Solution
from ptmpi.core.points import Points

# Matching k components takes k² densities, and this bounds their sum over the counts.
MOST_COUNTS, MOST_PAIRS, MOST_TERMS = 12, 1500, 8
# A count is fitted if it has this many draws, and a term needs this many independent ones for each coordinate.
LEAST_DRAWS, DRAWS_PER_COORDINATE = 20, 6
# No run has the draws to fit more coordinates than this at once.
MOST_COORDINATES = 300
# Bounds the work of one iteration for one count: draws × terms × components².
MOST_AFFINITIES, MOST_DRAWS = 600_000, 6000
# In each round. A new term starts with this many times the variances of the terms that its components lie in.
NEW_TERMS, WIDENING = 2, 2.0
SOLUTION_SHARE = 0.2
ITERATIONS, FIRST_ITERATIONS = 2, 4


def fit_joint(
    last: JointFit | None,
    blocks: list[Block],
    densities: list[Terms],
    cold: Points,
    worth: float,
    rng: np.random.Generator,
) -> JointFit | None:
    """The `cold` draws are each `worth` that share of an independent one. `densities` are the blocks' own fits."""
    states, fits, shares = States(blocks, cold.x), [], []
    known = {tuple(fit.counts): fit for fit in last.fits} if last else {}
    counts, draws = np.unique(states.counts, axis=0, return_counts=True)
    coordinates = counts @ [block.ndim for block in blocks]
    commonest = np.argsort(-draws, kind="stable")[:MOST_COUNTS]
    for index in commonest[: 1 + (counts[commonest] ** 2).sum(axis=1).cumsum().searchsorted(MOST_PAIRS)]:
        if draws[index] >= LEAST_DRAWS and coordinates[index] <= MOST_COORDINATES:
            rows = rng.permutation(states.rows_with(counts[index]))
            vectors, values = states.vectors(rows, counts[index]), (cold.log_density() - states.log_jacobian)[rows]
            fitter = _Fitter(blocks, densities, counts[index], vectors, draws[index] * worth, rng)
            fits.append(fitter.refitted(known.get(tuple(counts[index])), values))
            shares.append(draws[index])
    return JointFit(fits, np.array(shares) / sum(shares), float(sum(shares) / len(cold))) if fits else None


def with_solutions(joint: JointFit, solutions: list[Solution], blocks: list[Block]) -> JointFit:
    """Terms for solutions that the search has found, and that no walker has reached."""
    fits = {tuple(fit.counts): (fit, share) for fit, share in zip(joint.fits, joint.share, strict=True)}
    for solution in solutions:
        terms, share = solution.term._replace(weight=np.full(1, SOLUTION_SHARE)), SOLUTION_SHARE
        if known := fits.get(tuple(solution.counts)):
            terms, share = (
                terms.joined(known[0].terms._replace(weight=known[0].terms.weight * known[1])),
                share + known[1],
            )
        fits[tuple(solution.counts)] = (
            CountFit.of(solution.counts, terms._replace(weight=terms.weight / share), blocks),
            share,
        )
    shares = np.array([share for _, share in fits.values()])
    return JointFit([fit for fit, _ in fits.values()], shares / shares.sum(), joint.coverage)


class _Fitter:
    def __init__(
        self,
        blocks: list[Block],
        densities: list[Terms],
        counts: np.ndarray,
        vectors: np.ndarray,
        effective: float,
        rng: np.random.Generator,
    ) -> None:
        self.blocks, self.densities, self.counts, self.rng = blocks, densities, counts, rng
        self.ndim, pairs = vectors.shape[1], max(int((counts**2).sum()), 1)
        self.most_terms = int(np.clip(effective / (DRAWS_PER_COORDINATE * max(self.ndim, 1)), 1, MOST_TERMS))
        room = max(MOST_AFFINITIES // (self.most_terms * pairs), 2 * DRAWS_PER_COORDINATE * self.ndim)
        self.vectors = vectors[: min(MOST_DRAWS, room)]
        self.worth = min(1, effective / len(self.vectors))
        sizes = np.repeat([block.ndim for block in blocks], counts)
        component = np.repeat(np.arange(len(sizes)), sizes)
        self.within_component = component[:, None] == component

    def refitted(self, last: CountFit | None, log_posterior: np.ndarray) -> CountFit:
        if not self.ndim:
            return self._fit(Terms.standard(0))
        fit = last or self._fit(self._term_at(self.vectors[0]))
        for iteration in range(ITERATIONS if last else FIRST_ITERATIONS):
            matched = fit.matched(self.vectors, self._uniform(len(fit.log_peak)))
            terms = self._maximised(fit.terms, matched.deviation, matched.responsibility)
            # A new term starts where the fit is poor, but not at a lone stray.
            if iteration == 0:
                worst = np.argsort(matched.log_density - log_posterior[: len(self.vectors)])
                room = min(self.most_terms - len(terms.weight), NEW_TERMS)
                for seed in self.rng.choice(worst[: 1 + len(worst) // 3], max(room, 0)):
                    terms = terms.joined(self._term_at(self.vectors[seed])._replace(weight=terms.weight.mean()[None]))
            fit = self._fit(terms)
        return fit

    def _fit(self, terms: Terms) -> CountFit:
        return CountFit.of(self.counts, terms._replace(weight=terms.weight / terms.weight.sum()), self.blocks)

    def _uniform(self, terms: int) -> np.ndarray:
        return self.rng.random((len(self.vectors), terms, self.counts.sum()))

    def _term_at(self, vector: np.ndarray) -> Terms:
        """Each component gets the law of its term in the block's own fit. Narrow ones come first, to choose first."""
        means, covariances, start = [], [], 0
        for block, density, count in zip(self.blocks, self.densities, self.counts.tolist(), strict=True):
            u = vector[start : (start := start + count * block.ndim)].reshape(count, block.ndim)
            own = density.take(responsibilities(density, u, block.period)[0].argmax(axis=1))
            own = own.take(np.argsort(-roots(own.covariance)[2], kind="stable"))
            means.append(own.mean.ravel())
            covariances += list(own.covariance)
        return Terms(np.ones(1), np.concatenate(means)[None], WIDENING * scipy.linalg.block_diag(*covariances)[None])

    def _maximised(self, last: Terms, deviation: np.ndarray, responsibility: np.ndarray) -> Terms:
        mass, shift, scatter = moments(deviation.swapaxes(0, 1), self.worth * responsibility.T)
        kept = mass >= min(self.ndim, mass.max())
        last, mass, shift, scatter = last.take(kept), mass[kept], shift[kept], scatter[kept]
        covariance = (scatter + 3 * last.covariance) / (mass + 3)[:, None, None]
        # Correlations between components count as far as they stand out from the noise of so many draws.
        root, inverse_root, _ = roots(covariance * self.within_component)
        variances, axes = np.linalg.eigh(inverse_root.swapaxes(1, 2) @ covariance @ inverse_root)
        noise = self.ndim / mass[:, None]
        logs = np.log((variances.clip(1e-12) + noise**3) / (1 + noise**3))
        shrunk = (axes * np.exp(logs**3 / (logs**2 + noise) / 2)[:, None]).swapaxes(1, 2) @ root
        return Terms(mass, last.mean + shift, shrunk.swapaxes(1, 2) @ shrunk)
