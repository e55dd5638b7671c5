import numpy as np

import integrand as ig


def build(data):
    m = ig.Model()
    height = m.param("height", ig.HalfNormal(1))
    length = m.param("length", ig.LogNormal(-1, 1))
    sigma = m.param("sigma", ig.HalfNormal(1))
    squares = (data["x"][:, None] - data["x"]) ** 2
    K = height**2 * ig.exp(-squares / (2 * length**2)) + 1e-6 * np.eye(data["n"])
    f = m.param("f", ig.MvNormal(np.zeros(data["n"]), K))
    m.observe("y", ig.Normal(f, sigma), data["y"])
    return m
