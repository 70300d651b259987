"""Only the product of D positive parameters is measured, to a relative WIDTH: a thin curved sheet.

With log-normal priors, the logs are jointly normal given their measured sum (1.0), so everything is conjugate.
The sampler sees the parameters themselves, not their logs. RING=True measures instead the length of D standard normals
(2.0): the direction is then uniform, and Z is the chi density at 2 (to order WIDTH^2).
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import gap, judge

D, WIDTH, RING = 3, 1e-4, False
# Of the ring's prior.
SPREAD = 1.0


def model():
    measured = (lambda x: np.linalg.norm(x, axis=1) - 2) if RING else (lambda x: np.log(x.prod(1)) - 1)
    prior = stats.norm(0, SPREAD) if RING else stats.lognorm(1.5)
    return ptmpi.Model(
        lambda x: -0.5 * (measured(x) / WIDTH) ** 2 - np.log(WIDTH * (2 * np.pi) ** 0.5), [prior] * D, vectorized=True
    )


def check(result):
    if RING:
        return judge(
            result,
            stats.chi(D, scale=SPREAD).logpdf(2),
            [gap(result[n], stats.beta((D - 1) / 2, (D - 1) / 2, -2, 4).cdf) for n in result.names],
        )
    v = 2.25 * D + WIDTH**2
    law = stats.norm(2.25 / v, (2.25 - 2.25**2 / v) ** 0.5)
    return judge(result, stats.norm(0, v**0.5).logpdf(1), [gap(np.log(result[n]), law.cdf) for n in result.names])
