"""A meta-analysis, and the next study

Does the BCG vaccine prevent tuberculosis? Over 13 trials it about halves the odds. But the trials differ so much that
the interval for the next one's odds ratio reaches well past 1.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import integrand as ig

trials = pd.read_csv("examples/data/bcg.csv")
cases = trials[["vaccinated_cases", "control_cases"]].to_numpy()
healthy = trials[["vaccinated", "controls"]].to_numpy() - cases
log_odds_ratio = np.log(cases / healthy) @ [1, -1]
se = np.sqrt((1 / cases + 1 / healthy).sum(axis=1))

m = ig.Model()
mu, tau = m.param("mu", ig.Normal(0, 2)), m.param("tau", ig.HalfNormal(1))
effect = m.param("trial", ig.Normal(mu, tau), labels=trials["trial"])
m.observe("estimate", ig.Normal(effect, se), log_odds_ratio)
m.derive("odds ratio", ig.exp(mu))

post = m.fit(seed=1)
next_effect = post.new(ig.Normal(mu, tau))
print(post.summary("tau", "odds ratio"))
print("The next trial's odds ratio:", np.round(post.interval(ig.exp(next_effect)), 2))
print(f"P(the vaccine helps in the next trial) = {post.prob(next_effect < 0):.2f}")

post.plot.forest("trial", {"mean": mu, "next trial": next_effect}, reference=0).set_xlabel("log odds ratio")
plt.show()
