import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


def model(data):
    height = sample("height", dist.HalfNormal(1))
    length = sample("length", dist.LogNormal(-1, 1))
    sigma = sample("sigma", dist.HalfNormal(1))
    squares = (data["x"][:, None] - data["x"]) ** 2
    K = height**2 * jnp.exp(-squares / (2 * length**2)) + (1e-6 + sigma**2) * jnp.eye(data["n"])
    sample("y", dist.MultivariateNormal(jnp.zeros(data["n"]), K), obs=data["y"])
