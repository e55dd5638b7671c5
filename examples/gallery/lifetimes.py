"""Comparing non-nested models

Are the hours between failures of one Boeing 720's air conditioning (Proschan, 1963) exponential, Weibull or log-normal?
The 24 values lean to the exponential and rule out none, so the chance of lasting 200 hours is averaged over all three.
"""

import numpy as np

import integrand as ig

hours = [3, 5, 5, 13, 14, 15, 22, 22, 23, 30, 36, 39, 44, 46, 50, 72, 79, 88, 97, 102, 139, 188, 197, 210]

families = {
    "exponential": lambda m, scale: ig.Exponential(1 / scale),
    "Weibull": lambda m, scale: ig.Weibull(m.param("shape", ig.LogNormal(0, 0.5)), scale),
    "log-normal": lambda m, scale: ig.LogNormal(ig.log(scale), m.param("sd", ig.LogNormal(0, 0.5))),
}
fits = {}
for name, family in families.items():
    m = ig.Model()
    lifetime = family(m, m.param("scale", ig.LogNormal(np.log(50), 1)))
    m.observe("hours", lifetime, hours)
    m.derive("survival", ig.exp(lifetime.logsf(200)))
    fits[name] = m.fit(seed=1)

models = ig.compare(fits)
print(models)
print(f"P(lasting 200 hours) = {models.average('survival').mean():.3f}")
