"""The 1988 poll

In a CBS poll of October 1988, 727 people were for Bush, 583 for Dukakis and 137 for neither. Was Bush ahead? Almost
surely, by about ten points.
"""

import integrand as ig

m = ig.Model()
share = m.param("share", ig.Dirichlet([1, 1, 1]), labels=["Bush", "Dukakis", "other"])
m.observe("answers", ig.Multinomial(1447, share), [727, 583, 137])
lead = m.derive("lead", share[0] - share[1])

post = m.fit(seed=1)
print(post)
print(post.marginal(share))
print(f"P(Bush leads) = {post.prob(lead > 0):.5f}")
