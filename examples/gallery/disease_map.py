"""A disease map

Where in North Carolina was the risk of sudden infant death above the state's in 1974-78? A BYM2 field smooths the 100
counties' small counts. The exceedance probabilities pick out a cluster in the north-east and another in the south.
"""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.collections import PolyCollection

import integrand as ig

counties = pd.read_csv("examples/data/sids.csv", index_col="county")
graph = ig.Graph(len(counties), pd.read_csv("examples/data/sids_neighbours.csv").to_numpy())
expected = counties["births"] * counties["deaths"].sum() / counties["births"].sum()

m = ig.Model()
sd, mixing = m.param("sd", ig.HalfNormal(1)), m.param("mixing", ig.Beta(1, 1))
risk = ig.exp(m.param("level", ig.Normal(0, 2)) + m.param("county", ig.BYM2(graph, sd, mixing)))
m.observe("deaths", ig.Poisson(risk * expected), counties["deaths"])

post = m.fit(seed=1)
counties["risk"], counties["P(risk > 1)"] = post.median(risk), post.prob(risk > 1)
print(post.summary("level", "sd", "mixing"))
print(counties.nlargest(3, "risk").round(2))

outlines = pd.read_csv("examples/data/sids_outlines.csv", index_col="county").groupby("county")
shapes = PolyCollection([xy for _, xy in outlines], array=counties["P(risk > 1)"], cmap="RdBu_r", clim=(0, 1), ec="0.4")
figure, ax = plt.subplots(figsize=(9, 3.2), layout="constrained")
figure.colorbar(ax.add_collection(shapes), label="P(relative risk > 1)")
ax.axis("image")
ax.axis("off")
plt.show()
