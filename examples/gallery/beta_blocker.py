"""An odds ratio under three priors

In a trial of beta-blockers (Yusuf et al., 1985), 39 of 674 controls died, and 22 of 680 treated patients. Does the
choice of a vague prior matter? Hardly: the odds ratio is near 0.55 under each.
"""

import integrand as ig

priors = {"uniform": ig.Beta(1, 1), "Jeffreys": ig.Jeffreys(0, 1), "Haldane": ig.Beta(0, 0)}
for name, prior in priors.items():
    m = ig.Model()
    risk = m.param("risk", prior, labels=["control", "treated"])
    m.observe("deaths", ig.Binomial([674, 680], risk), [39, 22])
    odds = risk / (1 - risk)
    ratio = odds[1] / odds[0]

    post = m.fit(seed=1)
    low, median, high = post.quantile(ratio, [0.025, 0.5, 0.975])
    print(f"{name:9} {median:.2f} ({low:.2f} to {high:.2f}), P(benefit) = {post.prob(ratio < 1):.3f}")
