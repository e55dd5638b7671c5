import integrand as ig


def build(data):
    m = ig.Model()
    beta = m.param("beta", ig.Normal(0, 2), shape=data["p"])
    gamma = m.param("gamma", ig.Normal(0, 2), shape=data["p"])
    never = ig.expit(data["X"] @ gamma)
    components = [ig.Discrete([0], [1]), ig.Poisson(ig.exp(data["X"] @ beta))]
    m.observe("y", ig.Mixture(ig.stack([never, 1 - never], axis=1), components), data["y"])
    return m
