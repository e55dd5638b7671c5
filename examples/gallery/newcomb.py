"""Newcomb's speed of light

What do Newcomb's 66 timings of 1882 say of the true passage time? Under a normal model its posterior is a t
distribution, found in closed form. The 95% interval misses today's accepted value, 33.0.
"""

import matplotlib.pyplot as plt
import pandas as pd

import integrand as ig

y = pd.read_csv("examples/data/newcomb.csv")["deviation"]

m = ig.Model()
mu, sigma = m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())
m.observe("y", ig.Normal(mu, sigma), y)

post = m.fit(seed=1)
print(post)
print("mu:", post.marginal(mu))
print("Another timing:", post.marginal(post.new(ig.Normal(mu, sigma))))

post.plot.contour("mu", "sigma")
plt.show()
