import integrand as ig


def build(data):
    m = ig.Model()
    alpha = m.param("alpha", ig.Normal(0, 2.5))
    beta = m.param("beta", ig.Normal(0, 2.5), shape=data["p"])
    tau = m.param("tau", ig.HalfNormal(1))
    u = m.param("u", ig.Normal(0, tau), shape=data["J"])
    m.observe("y", ig.Bernoulli(ig.expit(alpha + data["X"] @ beta + u[data["group"]])), data["y"])
    return m
