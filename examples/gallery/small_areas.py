"""Fay-Herriot small-area estimates

A survey estimates spending on milk in 43 small areas, some of them poorly. Borrowing strength within four major areas
pulls in the noisiest estimates, and narrows their intervals the most.
"""

import matplotlib.pyplot as plt
import pandas as pd

import integrand as ig

areas = pd.read_csv("examples/data/milk.csv")

m = ig.Model()
level = m.param("level", ig.Flat(), labels=[1, 2, 3, 4])
sd = m.param("sd", ig.Flat(low=0))
spending = m.param("spending", ig.Normal(level[areas["major_area"] - 1], sd))
m.observe("survey", ig.Normal(spending, areas["std_error"]), areas["direct_est"])

post = m.fit(seed=1)
print(post.summary("level", "sd"))
print(f"Posterior sd over the survey's, on average: {(post.std(spending) / areas['std_error']).mean():.2f}")

_, ax = plt.subplots(figsize=(9, 3.8), layout="constrained")
ax.errorbar(areas["small_area"] - 0.15, areas["direct_est"], areas["std_error"], fmt=".", color="0.6", label="survey")
ax.errorbar(areas["small_area"] + 0.15, post.mean(spending), post.std(spending), fmt=".", label="Fay-Herriot")
ax.set(xlabel="small area", ylabel="spending ± 1 sd")
ax.legend()
plt.show()
