import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


def model(data):
    B = sample("B", dist.Normal(0, 2.5).expand([data["p"], data["K"] - 1]))
    scores = jnp.concatenate([jnp.zeros((data["n"], 1)), data["X"] @ B], axis=1)
    sample("y", dist.Categorical(logits=scores), obs=data["y"])
