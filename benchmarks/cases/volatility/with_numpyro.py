import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


def model(data):
    mu = sample("mu", dist.Normal(0, 2))
    rho = sample("rho", dist.Beta(10, 2))
    tau = sample("tau", dist.HalfNormal(0.5))
    z = sample("z", dist.Normal().expand([data["n"]]))
    _, path = jax.lax.scan(lambda last, step: (rho * last + step,) * 2, 0.0, z.at[0].divide(jnp.sqrt(1 - rho**2)))
    sample("y", dist.Normal(0, jnp.exp((mu + tau * path) / 2)), obs=data["y"])
