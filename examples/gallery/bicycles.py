"""Berkeley's bicycles

Is more of the traffic bicycles on residential streets with a bike route? In a 1993 survey of 18 Berkeley blocks, about
twice as much. Each block's share is integrated out, and the two kinds of street are solved apart.
"""

import matplotlib.pyplot as plt
import numpy as np

import integrand as ig

streets = {  # bicycles, and other vehicles
    "route": ([16, 9, 10, 13, 19, 20, 18, 17, 35, 55], [58, 90, 48, 57, 103, 57, 86, 112, 273, 64]),
    "no route": ([12, 1, 2, 4, 9, 7, 9, 8], [113, 18, 14, 44, 208, 67, 29, 154]),
}

m = ig.Model()
for kind, (bicycles, others) in streets.items():
    mean, size = m.param(kind, ig.Uniform(0, 1)), m.param(f"size, {kind}", ig.LogNormal(3, 1.5))
    share = m.param(f"share, {kind}", ig.Beta(mean * size, (1 - mean) * size), shape=len(bicycles))
    m.observe(f"bicycles, {kind}", ig.Binomial(np.add(bicycles, others), share), bicycles)
m.derive("difference", m["route"] - m["no route"])

post = m.fit(seed=1)
print(post.summary("route", "no route", "difference"))

post.plot.density("route", "no route").set_xlabel("mean share of bicycles")
plt.show()
