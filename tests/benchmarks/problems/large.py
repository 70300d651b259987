"""Posteriors with many parameters or a likelihood that solves an equation. All data are simulated."""

from functools import cache

import numpy as np
from scipy import special, stats

from .grids import Cells, Marginals, centres, midpoints
from .problem import Problem, log_normal


def pulsars100() -> Problem:
    """A pulsar-timing array: each of 49 pulsars has white noise, its own red noise, and one that all share.

    The data are powers at six frequencies. Parameters: log10 amplitude and spectral index of each red noise,
    the shared one last. Given that one the pulsars are independent, so nested quadrature gives the answer.
    """
    rng, pulsars = np.random.default_rng(7), 49
    low, high = np.array([-18.0, 0.0]), np.array([-12.0, 7.0])
    log_frequency = np.log(np.arange(1, 7) / 10)

    def spectrum(law):
        return np.exp(2 * np.log(10) * (law[..., :1] + 14) - law[..., 1:] * log_frequency)

    white = 10 ** rng.uniform(-1, 1, (pulsars, 1))
    own = rng.uniform([-17, 1], [-13, 6], (pulsars, 2))
    power = rng.exponential(white + spectrum(own) + spectrum(np.array([-14.5, 13 / 3])))

    def log_whittle(variance, power):
        return -np.log(variance.prod(-1)) - (power / variance).sum(-1)

    def log_likelihood(x):
        red = spectrum(x.reshape(len(x), -1, 2))
        return log_whittle(white + red[:, :-1] + red[:, -1:], power).sum(1)

    def redraw(process, rng, x):
        y = x.copy()
        y[2 * process : 2 * process + 2] = rng.uniform(low, high)
        return y, 0.0

    def integrate(refinement):
        own_edges = np.linspace(-18, -12, 48 * refinement + 1), np.linspace(0, 7, 14 * refinement + 1)
        shared_edges = np.linspace(-15.3, -13.8, 30 * refinement + 1), np.linspace(2, 7, 25 * refinement + 1)
        unshared = white[:, None] + spectrum(centres(*own_edges))
        own_mass, log_shared, offset = 0, [], log_likelihood(np.append(own, [-14.5, 13 / 3])[None])[0]
        for shared in spectrum(centres(*shared_edges)):
            table = log_whittle(unshared + shared, power[:, None])
            top = table.max(1, keepdims=True)
            table = np.exp(table - top)
            mean = table.mean(1, keepdims=True)
            log_shared.append((top + np.log(mean)).sum())
            own_mass += np.exp(log_shared[-1] - offset) * table / mean
        shared_mass = special.softmax(log_shared).reshape(len(shared_edges[0]) - 1, -1)
        assert shared_mass[[0, -1]].sum() + shared_mass[:, 0].sum() < 1e-4, "the window cuts the posterior"
        tables = [*own_mass.reshape(pulsars, len(own_edges[0]) - 1, -1), shared_mass]
        masses = [table.sum(axis) / table.sum() for table in tables for axis in (1, 0)]
        cell = np.prod([edges[1] - edges[0] for edges in shared_edges]) / np.prod(high - low)
        return Marginals([*own_edges * pulsars, *shared_edges], masses, special.logsumexp(log_shared) + np.log(cell))

    return Problem(
        [("uniform", low[0], high[0]), ("uniform", low[1], high[1])] * (pulsars + 1),
        log_likelihood,
        groups=tuple((i, i + 1) for i in range(0, 100, 2)),
        jumps=(
            (lambda x, beta, rng: redraw(rng.integers(pulsars), rng, x), 0.2),
            (lambda x, beta, rng: redraw(pulsars, rng, x), 0.02),
        ),
        budget=1_000_000,
        integrate=integrate,
    )


def enzymes6() -> Problem:
    """Two Michaelis-Menten steps in a row, of which only the intermediate is seen, with unknown gain and noise.

    Parameters: log top speed and log half-saturation of each step, the gain, the noise variance. The data fix
    little more than speed / (half-saturation + concentration), which bends each pair into an L.
    """
    observations, substeps, step, shape, scale = 16, 2, 0.25, 2.0, 1e-3

    def intermediate(x):
        """Exponential midpoint steps, which stay positive and stable anywhere in the prior."""
        speed, half = np.exp(x.T[[0, 2]]), np.exp(x.T[[1, 3]])

        def advance(state, at, h):
            decay = h * speed / (half + at)
            moved = state * np.exp(-decay)
            moved[1] -= (state[0] - moved[0]) * np.expm1(-decay[1]) / decay[1]
            return moved

        state, seen = np.outer([1.0, 0.0], np.ones(len(x))), []
        for _ in range(observations):
            for _ in range(substeps):
                state = advance(state, advance(state, state, step / 2), step)
            seen.append(state[1])
        return np.array(seen).T

    signal = 2 * intermediate(np.log([[1.5, 1.5, 0.6, 1.2]]))[0] + np.random.default_rng(8).normal(
        0, 0.03, observations
    )

    def log_likelihood(x):
        return log_normal(signal, x[:, 4:5] * intermediate(x), np.sqrt(x[:, 5:])).sum(1)

    def unbend(z):
        """From log rates at a typical concentration to log top speeds. The Jacobian is 1."""
        x = z.copy()
        x[:, ::2] += np.logaddexp(z[:, 1::2], np.log([0.5, 0.25]))
        return x

    def regress(z):
        curve = intermediate(unbend(z))
        precision = (curve * curve).sum(1)
        gain = curve @ signal / precision
        return gain, precision, scale + (signal @ signal - gain * gain * precision) / 2

    posterior_shape = shape + (observations - 1) / 2

    def log_marginal(z):
        gain, precision, residual = regress(z)
        return -posterior_shape * np.log(residual) - 0.5 * np.log(precision) - 0.5 * (gain / 3) ** 2

    @cache
    def cells():
        # Wide enough for every rate that the prior allows, and fine where the data put them.
        rate = np.concatenate([np.linspace(-7, -2, 11)[:-1], np.linspace(-2, 1, 76), np.linspace(1, 5, 9)[1:]])
        return Cells(log_marginal, *[rate, np.linspace(-2, 3, 16)] * 2)

    def propose(n, rng):
        z, log_density = cells().draw(n, rng)
        best, precision, residual = regress(z)
        law = stats.invgamma(posterior_shape, scale=residual)
        variance = law.rvs(random_state=rng)
        gain = rng.normal(best, sd := np.sqrt(variance / precision))
        log_density += law.logpdf(variance) + log_normal(gain, best, sd)
        return np.column_stack([unbend(z), gain, variance]), log_density

    priors = [("uniform", -3, 3), ("uniform", -2, 3)] * 2 + [("normal", 0, 3), ("invgamma", shape, scale)]
    return Problem(priors, log_likelihood, propose=propose)


def volatility1000() -> Problem:
    """Stochastic volatility: the log variances of 1,000 returns, each tied to the one before.

    They form a Markov chain, so a forward and a backward pass over a grid give the answer.
    """
    rng, count, memory, shock, prior_sd = np.random.default_rng(9), 1000, 0.95, 0.3, 3.0
    truth = np.zeros(count)
    for t in range(1, count):
        truth[t] = memory * truth[t - 1] + shock * rng.standard_normal()
    squares = np.exp(truth) * rng.standard_normal(count) ** 2

    def log_returns(x, squares):
        return -0.5 * (x + squares * np.exp(-x))

    def log_likelihood(x):
        return log_returns(x, squares).sum(1) + log_normal(x[:, 1:], memory * x[:, :-1], shock).sum(1)

    def gradient(x):
        slope, pull = 0.5 * (squares * np.exp(-x) - 1), (x[:, 1:] - memory * x[:, :-1]) / shock**2
        slope[:, 1:] -= pull
        slope[:, :-1] += memory * pull
        return slope

    def integrate(refinement):
        edges = np.linspace(-8, 8, 400 * refinement + 1)
        grid = midpoints(edges)
        local = np.exp(log_returns(grid, squares[:, None]) + log_normal(grid, 0, prior_sd)) * (edges[1] - edges[0])
        transition = np.exp(log_normal(grid, memory * grid[:, None], shock))
        forward, backward, log_evidence = local.copy(), np.ones_like(local), 0.0
        for t in range(count):
            if t:
                forward[t] *= forward[t - 1] @ transition
                backward[-t - 1] = transition @ (backward[-t] * local[-t])
                backward[-t - 1] /= backward[-t - 1].sum()
            log_evidence += np.log(forward[t].sum())
            forward[t] /= forward[t].sum()
        masses = forward * backward
        return Marginals([edges] * count, list(masses / masses.sum(1, keepdims=True)), log_evidence)

    priors = [("normal", 0, prior_sd)] * count
    return Problem(priors, log_likelihood, gradient=gradient, budget=300_000, integrate=integrate)


PROBLEMS = (pulsars100, enzymes6, volatility1000)
