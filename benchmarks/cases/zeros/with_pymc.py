import pymc as pm


def build(data):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=data["p"])
        gamma = pm.Normal("gamma", 0, 2, shape=data["p"])
        counted = pm.math.sigmoid(-(data["X"] @ gamma))
        pm.ZeroInflatedPoisson("y", psi=counted, mu=pm.math.exp(data["X"] @ beta), observed=data["y"])
    return model
