"""Hospital rankings

Can 54 hospitals be ranked by the death rates of 1,495 Medicare patients? Not usefully: nearly every rank's interval
spans most of the table. The rates are not adjusted for how ill the patients were.
"""

import matplotlib.pyplot as plt
import pandas as pd

import integrand as ig

table = pd.read_csv("examples/data/hospitals.csv", index_col="hospital")

m = ig.Model()
mean, size = m.param("mean", ig.Uniform(0, 1)), m.param("size", ig.LogNormal(4, 1.5))
rate = m.param("rate", ig.Beta(mean * size, (1 - mean) * size), labels=table.index)
m.observe("deaths", ig.Binomial(table["patients"], rate), table["deaths"])

post = m.fit(seed=1)
table["rate"] = post.mean(rate)
table["low"], table["rank"], table["high"] = post.quantile(ig.rank(rate), [0.025, 0.5, 0.975])
table = table.sort_values("rate")
print(post.summary("mean", "size"))
print(table.iloc[[0, 1, 2, -3, -2, -1]].round(2))

_, ax = plt.subplots(figsize=(9, 3.8), layout="constrained")
ax.vlines(table.index, table["low"], table["high"])
ax.plot(table.index, table["rank"], "o")
ax.set_ylabel("rank and 95% interval (1: lowest rate)")
ax.tick_params("x", rotation=90, labelsize=8)
plt.show()
