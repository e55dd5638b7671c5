import integrand as ig


def build(data):
    m = ig.Model()
    beta = m.param("beta", ig.Normal(0, 5), shape=2)
    tau = m.param("tau", ig.HalfNormal(1), shape=2)
    R = m.param("R", ig.LKJ(2, 2))
    sigma = m.param("sigma", ig.HalfNormal(1))
    u = m.param("u", ig.MvNormal([0, 0], ig.outer(tau, tau) * R), shape=data["J"])
    own = beta + u[data["group"]]
    m.observe("y", ig.Normal(own[:, 0] + own[:, 1] * data["x"], sigma), data["y"])
    return m
