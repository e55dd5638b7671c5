"""Waterbuck: an unknown population size

Five surveys counted 53, 57, 66, 67 and 72 waterbuck (Carroll and Lombard, 1985). How many are there, if the chance of
seeing each is unknown? The median is 235, with a tail so long that there is no mean. Raftery (1988) wrote the prior as
a hierarchy, which gives the same answer.
"""

import matplotlib.pyplot as plt

import integrand as ig

counts = [53, 57, 66, 67, 72]

m = ig.Model()
size, seen = m.param("N", ig.FlatInteger(1)), m.param("theta", ig.Uniform(0, 1))
m.factor("prior", -ig.log(size))
m.observe("counts", ig.Binomial(size, seen), counts)

post = m.fit(seed=1)
print(post)
print(f"P(N > 100) = {post.prob(size > 100):.3f}")

raftery = ig.Model()
mean_count, theta = raftery.param("lambda", ig.LogFlat()), raftery.param("theta", ig.Uniform(0, 1))
raftery.observe("counts", ig.Binomial(raftery.param("N", ig.Poisson(mean_count / theta)), theta), counts)
print("As Raftery wrote it:", raftery.fit(seed=1).quantile("N", [0.025, 0.5, 0.975]))

post.plot.scatter({"log N": ig.log(size)}, "theta")
plt.show()
