"""A two-parameter item response model

316 people said whether they would curse, scold or shout in each of four frustrating situations. How much aggression
does each answer take, and how sharply does it tell people apart? In every situation cursing comes easiest and shouting
hardest, and scolding has the steepest slope.
"""

import matplotlib.pyplot as plt
import pandas as pd

import integrand as ig

answers = pd.read_csv("examples/data/aggression.csv")

m = ig.Model()
trait = m.param("trait", ig.Normal(0, 1), shape=len(answers))
slope = m.param("slope", ig.LogNormal(0, 0.5), labels=answers.columns)
difficulty = m.param("difficulty", ig.Normal(0, 3), labels=answers.columns)
m.observe("answers", ig.Bernoulli(ig.expit(slope * (trait[:, None] - difficulty))), answers)

post = m.fit(seed=1)
print(pd.DataFrame({"difficulty": post.median(difficulty), "slope": post.median(slope)}, answers.columns).round(2))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
post.plot.forest("difficulty", ax=left)
post.plot.forest("slope", ax=right)
plt.show()
