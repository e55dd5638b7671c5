import numpyro.distributions as dist
from numpyro import deterministic, sample


def model(data):
    alpha = sample("alpha", dist.Normal(0, 10))
    tau = sample("tau", dist.HalfCauchy(0.1))
    lam = sample("lam", dist.HalfCauchy(1).expand([data["p"]]))
    beta = deterministic("beta", tau * lam * sample("z", dist.Normal().expand([data["p"]])))
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("y", dist.Normal(alpha + data["X"] @ beta, sigma), obs=data["y"])
