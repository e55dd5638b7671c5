"""The bioassay

Racine et al. (1986) gave each of four doses to five animals. At what log dose do half die? Near -0.11, given that the
drug is harmful. A correlated normal prior trims the posterior's long upper tail, and barely moves the LD50.
"""

import matplotlib.pyplot as plt
import numpy as np

import integrand as ig

dose, deaths = np.array([-0.86, -0.30, -0.05, 0.73]), [0, 1, 3, 5]


def fit(m, alpha, beta):
    m.observe("deaths", ig.Binomial(5, ig.expit(alpha + beta * dose)), deaths)
    m.derive("LD50", -alpha / beta)
    return m.fit(seed=1)


m = ig.Model()
flat = fit(m, m.param("alpha", ig.Flat()), m.param("beta", ig.Flat()))
harmful = flat.given(m["beta"] > 0)
print(flat.mode())
print(harmful.summary("LD50"))

m = ig.Model()
both = m.param("both", ig.MvNormal([0, 10], [[4, 10], [10, 100]]))
informed = fit(m, m.derive("alpha", both[0]), m.derive("beta", both[1]))
print("Under the normal prior:", informed.given(m["beta"] > 0).quantile("LD50", [0.025, 0.5, 0.975]).round(3))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
flat.plot.contour("alpha", "beta", label="flat prior", others={"normal prior": informed}, ax=left)
harmful.plot.density("LD50", ax=right)
plt.show()
