import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


def model(data):
    beta = sample("beta", dist.Normal(0, 2).expand([data["p"]]))
    gamma = sample("gamma", dist.Normal(0, 2).expand([data["p"]]))
    counts = dist.Poisson(jnp.exp(data["X"] @ beta))
    sample("y", dist.ZeroInflatedDistribution(counts, gate_logits=data["X"] @ gamma), obs=data["y"])
