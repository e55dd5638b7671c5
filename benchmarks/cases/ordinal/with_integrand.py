import integrand as ig


def build(data):
    m = ig.Model()
    beta = m.param("beta", ig.Normal(0, 2.5), shape=data["p"])
    cuts = m.param("cuts", ig.Normal(0, 5), shape=data["K"] - 1, ordered=True)
    m.observe("y", ig.OrderedLogistic(data["X"] @ beta, cuts), data["y"])
    return m
