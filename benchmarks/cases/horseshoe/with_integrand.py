import integrand as ig


def build(data):
    m = ig.Model()
    alpha = m.param("alpha", ig.Normal(0, 10))
    tau = m.param("tau", ig.HalfCauchy(0.1))
    lam = m.param("lam", ig.HalfCauchy(1), shape=data["p"])
    beta = m.param("beta", ig.Normal(0, tau * lam))
    sigma = m.param("sigma", ig.HalfNormal(1))
    m.observe("y", ig.Normal(alpha + data["X"] @ beta, sigma), data["y"])
    return m
