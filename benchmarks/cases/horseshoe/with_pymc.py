import pymc as pm


def build(data):
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 0, 10)
        tau = pm.HalfCauchy("tau", 0.1)
        lam = pm.HalfCauchy("lam", 1, shape=data["p"])
        beta = pm.Deterministic("beta", tau * lam * pm.Normal("z", shape=data["p"]))
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("y", alpha + data["X"] @ beta, sigma, observed=data["y"])
    return model
