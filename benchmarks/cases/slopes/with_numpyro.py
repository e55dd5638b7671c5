import numpyro.distributions as dist
from numpyro import deterministic, sample


def model(data):
    beta = sample("beta", dist.Normal(0, 5).expand([2]))
    tau = sample("tau", dist.HalfNormal(1).expand([2]))
    L = sample("L", dist.LKJCholesky(2, 2))
    sigma = sample("sigma", dist.HalfNormal(1))
    u = deterministic("u", tau * (sample("z", dist.Normal().expand([data["J"], 2])) @ L.T))
    own = beta + u[data["group"]]
    sample("y", dist.Normal(own[:, 0] + own[:, 1] * data["x"], sigma), obs=data["y"])
