import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample


def model(data):
    alpha = sample("alpha", dist.Normal(0, 5))
    beta = sample("beta", dist.Normal(0, 5).expand([data["p"]]))
    shape = sample("shape", dist.LogNormal(0, 1))
    z = shape * (jnp.log(data["t"]) - alpha - data["X"] @ beta)
    factor("t", (data["event"] * (jnp.log(shape) + z) - jnp.exp(z)).sum())
