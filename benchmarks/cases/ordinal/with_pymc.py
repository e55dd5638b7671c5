import numpy as np
import pymc as pm


def build(data):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2.5, shape=data["p"])
        ordered, start = pm.distributions.transforms.ordered, np.arange(data["K"] - 1.0)
        cuts = pm.Normal("cuts", 0, 5, shape=data["K"] - 1, transform=ordered, initval=start)
        pm.OrderedLogistic("y", eta=data["X"] @ beta, cutpoints=cuts, observed=data["y"], compute_p=False)
    return model
