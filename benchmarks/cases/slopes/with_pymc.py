import pymc as pm


def build(data):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 5, shape=2)
        tau = pm.HalfNormal("tau", 1, shape=2)
        rho = 2 * pm.Beta("share", 2, 2) - 1  # LKJ(2) in two dimensions
        sigma = pm.HalfNormal("sigma", 1)
        z = pm.Normal("z", shape=(data["J"], 2))
        u = pm.Deterministic("u", tau * pm.math.stack([z[:, 0], rho * z[:, 0] + (1 - rho**2) ** 0.5 * z[:, 1]], axis=1))
        own = beta + u[data["group"]]
        pm.Normal("y", own[:, 0] + own[:, 1] * data["x"], sigma, observed=data["y"])
    return model
