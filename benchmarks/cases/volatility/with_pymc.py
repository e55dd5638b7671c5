import pymc as pm
import pytensor


def build(data):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2)
        rho = pm.Beta("rho", 10, 2)
        tau = pm.HalfNormal("tau", 0.5)
        z = pm.Normal("z", shape=data["n"])
        first = z[0] / pm.math.sqrt(1 - rho**2)
        rest, _ = pytensor.scan(lambda step, last, rho: rho * last + step, z[1:], first, rho)
        h = mu + tau * pm.math.concatenate([first[None], rest])
        pm.Normal("y", 0, pm.math.exp(h / 2), observed=data["y"])
    return model
