import numpyro.distributions as dist
from numpyro import factor, sample


def model(data):
    beta = sample("beta", dist.Normal(0, 2.5).expand([data["p"]]))
    cuts = sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (data["K"] - 1,)))
    factor("prior", dist.Normal(0, 5).log_prob(cuts).sum())
    sample("y", dist.OrderedLogistic(data["X"] @ beta, cuts), obs=data["y"])
