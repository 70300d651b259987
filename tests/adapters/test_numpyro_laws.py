"""Each law that `from_numpyro` takes for normalised is so in its coordinates, and its draws follow its density."""

import numpy as np
import pytest
from program_checks import follows_a_normalised_density

pytest.importorskip("numpyro")

import jax
from numpyro import distributions as dist
from numpyro.distributions import transforms

from ptmpi.interop import numpyro_sites

N = 20_000
COVARIANCE = np.array([[2, 0.6], [0.6, 1]])
MEAN, SHARES = np.array([1.0, 2]), np.array([0.3, 0.7])
LAWS = [
    dist.Normal(1.0, 2.0),
    dist.HalfNormal(2.0),
    dist.LogNormal(1.0, 2.0),
    dist.StudentT(3.0, 1.0, 2.0),
    dist.Cauchy(1.0, 2.0),
    dist.HalfCauchy(2.0),
    dist.Laplace(1.0, 2.0),
    dist.AsymmetricLaplace(1.0, 2.0, 1.5),
    dist.SoftLaplace(1.0, 2.0),
    dist.Logistic(1.0, 2.0),
    dist.Gumbel(1.0, 2.0),
    dist.Exponential(2.0),
    dist.Gamma(3.0, 2.0),
    dist.Chi2(3.0),
    dist.InverseGamma(3.0, 2.0),
    dist.Weibull(2.0, 3.0),
    dist.Pareto(2.0, 3.0),
    dist.Uniform(1.0, 4.0),
    dist.LogUniform(1.0, 40.0),
    dist.Beta(3.0, 2.0),
    dist.BetaProportion(0.3, 5.0),
    dist.Kumaraswamy(3.0, 2.0),
    dist.VonMises(0.5, 3.0),
    dist.Bernoulli(0.3),
    dist.Bernoulli(logits=-0.8),
    dist.Categorical(SHARES),
    dist.Categorical(logits=MEAN),
    dist.DiscreteUniform(2, 6),
    dist.Binomial(6, 0.3),
    dist.Binomial(6, logits=-0.8),
    dist.BetaBinomial(3.0, 2.0, 6),
    dist.Poisson(3.0),
    dist.GammaPoisson(3.0, 2.0),
    dist.NegativeBinomial2(3.0, 2.0),
    dist.Geometric(0.3),
    dist.Dirichlet(np.array([2.0, 3, 4])),
    dist.MultivariateNormal(MEAN, COVARIANCE),
    dist.LowRankMultivariateNormal(MEAN, SHARES[:, None], MEAN),
    dist.MultivariateStudentT(5.0, MEAN, np.linalg.cholesky(COVARIANCE)),
    dist.ZeroSumNormal(2.0, (3,)),
    dist.GaussianRandomWalk(2.0, 3),
    dist.LKJCholesky(3, 2.0),
    dist.LKJ(3, 2.0),
    dist.TruncatedNormal(1.0, 2.0, low=0.0),
    dist.TruncatedCauchy(1.0, 2.0, high=3.0),
    dist.TruncatedNormal(1.0, 2.0, low=0.0, high=3.0),
    dist.MixtureSameFamily(dist.Categorical(SHARES), dist.Normal(SHARES, MEAN)),
    dist.MixtureGeneral(dist.Categorical(SHARES), [dist.Normal(), dist.Laplace(1.0, 2.0)]),
    dist.FoldedDistribution(dist.Normal(1.0, 2.0)),
    dist.Normal(1.0, 2.0).expand([2]).to_event(1),
    dist.TransformedDistribution(dist.Normal(), [transforms.AffineTransform(1.0, 2.0), transforms.ExpTransform()]),
    dist.TransformedDistribution(dist.Normal(), transforms.SigmoidTransform()),
    dist.TransformedDistribution(dist.Normal(), transforms.SoftplusTransform()),
    dist.TransformedDistribution(dist.Normal(0, 1).expand([2]), transforms.OrderedTransform()),
    dist.TransformedDistribution(
        dist.Normal(0, 1).expand([2]), transforms.LowerCholeskyAffine(MEAN, np.tril(COVARIANCE))
    ),
]


def drawn(law):
    def draw(key):
        transform = numpyro_sites.transform_of({"name": "v", "fn": law})
        value = law.sample(key, (N,)).astype(int if law.support.is_discrete else float)
        free = transform.inv(value)
        return free, law.log_prob(value) + transform.log_abs_det_jacobian(free, value).reshape(N, -1).sum(axis=1)

    # Compiling is most of the cost.
    compiled = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})
    return map(np.asarray, compiled(jax.random.key(1)))


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_a_law_is_normalised_and_its_draws_follow_it(law):
    assert numpyro_sites.is_normalised(law)
    assert follows_a_normalised_density(*drawn(law))


def test_every_law_on_the_list_is_tested():
    parts = [each for law in LAWS for each in (law, getattr(law, "base_dist", None))]
    assert {type(law).__name__ for law in parts} >= numpyro_sites.NORMALISED


def test_the_check_rejects_a_transform_that_folds_the_support():
    # NumPyro itself refuses this law from 0.23 on, but only where it validates the arguments.
    law = dist.TransformedDistribution(dist.Normal(), transforms.PowerTransform(2.0), validate_args=False)
    assert not numpyro_sites.is_normalised(law)
    assert not follows_a_normalised_density(*drawn(law))
