import numpyro.distributions as dist
from numpyro import deterministic, sample


def model(data):
    alpha = sample("alpha", dist.Normal(0, 2.5))
    beta = sample("beta", dist.Normal(0, 2.5).expand([data["p"]]))
    tau = sample("tau", dist.HalfNormal(1))
    u = deterministic("u", tau * sample("z", dist.Normal().expand([data["J"]])))
    sample("y", dist.Bernoulli(logits=alpha + data["X"] @ beta + u[data["group"]]), obs=data["y"])
