import numpy as np
import pymc as pm


def build(data):
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 0, 5)
        beta = pm.Normal("beta", 0, 5, shape=data["p"])
        shape = pm.LogNormal("shape", 0, 1)
        z = shape * (np.log(data["t"]) - alpha - data["X"] @ beta)
        pm.Potential("t", (data["event"] * (pm.math.log(shape) + z) - pm.math.exp(z)).sum())
    return model
