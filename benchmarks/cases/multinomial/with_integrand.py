import numpy as np

import integrand as ig


def build(data):
    m = ig.Model()
    B = m.param("B", ig.Normal(0, 2.5), shape=(data["p"], data["K"] - 1))
    scores = ig.concatenate([np.zeros((data["n"], 1)), data["X"] @ B], axis=1)
    m.observe("y", ig.Categorical(ig.softmax(scores)), data["y"])
    return m
