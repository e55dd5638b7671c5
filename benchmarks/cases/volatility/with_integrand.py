import integrand as ig


def build(data):
    m = ig.Model()
    mu = m.param("mu", ig.Normal(0, 2))
    rho = m.param("rho", ig.Beta(10, 2))
    tau = m.param("tau", ig.HalfNormal(0.5))
    h = m.param("h", ig.AR1(data["n"], mu, rho, tau))
    m.observe("y", ig.Normal(0, ig.exp(h / 2)), data["y"])
    return m
