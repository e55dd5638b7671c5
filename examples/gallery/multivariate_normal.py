"""The multivariate normal

Ten invented rows of three measurements, with an unknown mean and covariance. A normal-inverse-Wishart prior gives a
posterior of the same family, so the mean has a multivariate t distribution. Any function of the covariance, such as a
correlation, can be asked for too.
"""

import matplotlib.pyplot as plt
import numpy as np

import integrand as ig

y = np.transpose(
    [
        [1.2, 0.3, 2.1, 1.7, -0.4, 0.9, 1.5, 0.6, 2.4, 1.0],
        [3.1, 2.2, 4.6, 2.9, 1.1, 3.8, 2.4, 3.3, 3.9, 1.8],
        [-0.4, 0.5, -1.3, 0.2, 0.9, -0.2, -1.0, 0.7, -0.1, -0.6],
    ]
)

m = ig.Model()
cov = m.param("cov", ig.InverseWishart(5, [[4, 1, 0], [1, 3, 0.5], [0, 0.5, 2]]))
mu = m.param("mu", ig.MvNormal([0, 2, 0], cov / 2))
m.observe("y", ig.MvNormal(mu, cov), y)
m.derive("correlation", cov[0, 1] / ig.sqrt(cov[0, 0] * cov[1, 1]))

post = m.fit(seed=1)
print(post.summary("mu", "correlation"))
print(post.marginal(mu[:2]))

post.plot.contour("mu[0]", "mu[1]")
plt.show()
