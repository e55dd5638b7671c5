"""Behrens-Fisher, and the ratio of variances

Blackman et al. (1988) measured calcium flow in the brains of 32 control chickens and of 36 exposed to a magnetic field.
Only the means and sds are needed. With no assumption of equal variances, exposure raises the mean by 0.05 to 0.27. The
ratio of the variances has a scaled F distribution, and may well be 1.
"""

import integrand as ig

m = ig.Model()
mu = m.param("mu", ig.Flat(), labels=["control", "exposed"])
sigma = m.param("sigma", ig.LogFlat(), labels=["control", "exposed"])
m.observe("flow", ig.Normal(mu, sigma), ig.summarized(n=[32, 36], mean=[1.013, 1.173], sd=[0.24, 0.20]))
m.derive("difference", mu[1] - mu[0])
m.derive("variance ratio", sigma[0] ** 2 / sigma[1] ** 2)

post = m.fit(seed=1)
print(post)
print("Variance ratio:", post.marginal("variance ratio"))
