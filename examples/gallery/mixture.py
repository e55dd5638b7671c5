"""A mixture

The waits between eruptions of Old Faithful are of two kinds, near 55 and 80 minutes. Which kind is each? Only those
from about 63 to 70 minutes are in doubt. Ordering the means keeps the labels from switching.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import integrand as ig

wait = np.sort(pd.read_csv("examples/data/faithful.csv")["waiting"])

m = ig.Model()
weight = m.param("weight", ig.Dirichlet([1, 1]), labels=["short", "long"])
mean = m.param("mean", ig.Normal(70, 20), labels=["short", "long"], ordered=True)
sd = m.param("sd", ig.LogNormal(2, 1), labels=["short", "long"])
mixture = ig.Mixture(weight, ig.Normal(mean, sd))
m.observe("wait", mixture, wait)

post = m.fit(seed=1)
print(post)

x = np.linspace(40, 100, 100)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.hist(wait, bins=np.arange(40.5, 100, 3), density=True, color="0.85")
post.plot.curve(x, ig.exp(mixture.logpdf(x)), ax=left).set(xlabel="minutes", ylabel="density")
right.plot(wait, post.membership("wait")[:, 1], ".")
right.set(xlabel="minutes", ylabel="P(long)")
plt.show()
