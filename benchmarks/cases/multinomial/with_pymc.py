import numpy as np
import pymc as pm


def build(data):
    with pm.Model() as model:
        B = pm.Normal("B", 0, 2.5, shape=(data["p"], data["K"] - 1))
        scores = pm.math.concatenate([np.zeros((data["n"], 1)), data["X"] @ B], axis=1)
        pm.Categorical("y", logit_p=scores, observed=data["y"])
    return model
