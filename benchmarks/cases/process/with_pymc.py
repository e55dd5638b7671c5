import numpy as np
import pymc as pm


def build(data):
    with pm.Model() as model:
        height = pm.HalfNormal("height", 1)
        length = pm.LogNormal("length", -1, 1)
        sigma = pm.HalfNormal("sigma", 1)
        squares = (data["x"][:, None] - data["x"]) ** 2
        K = height**2 * pm.math.exp(-squares / (2 * length**2)) + (1e-6 + sigma**2) * np.eye(data["n"])
        pm.MvNormal("y", np.zeros(data["n"]), K, observed=data["y"])
    return model
