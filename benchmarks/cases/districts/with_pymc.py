import pymc as pm


def build(data):
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 0, 2.5)
        beta = pm.Normal("beta", 0, 2.5, shape=data["p"])
        tau = pm.HalfNormal("tau", 1)
        u = pm.Deterministic("u", tau * pm.Normal("z", shape=data["J"]))
        pm.Bernoulli("y", logit_p=alpha + data["X"] @ beta + u[data["group"]], observed=data["y"])
    return model
