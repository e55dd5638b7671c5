import integrand as ig


def build(data):
    m = ig.Model()
    alpha = m.param("alpha", ig.Normal(0, 5))
    beta = m.param("beta", ig.Normal(0, 5), shape=data["p"])
    shape = m.param("shape", ig.LogNormal(0, 1))
    times = ig.censored(data["t"], right=data["event"] == 0)
    m.observe("t", ig.Weibull(shape, ig.exp(alpha + data["X"] @ beta)), times)
    return m
