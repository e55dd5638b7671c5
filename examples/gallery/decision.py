"""From an elicited prior to a decision

An invented case. An engineer thinks that a part's defect rate is about 4%, and gives it one chance in ten of passing
10%. Then 5 of 40 parts fail a test. Should a batch of 1,000 be shipped, at a cost of 50 for each defect, or screened
for 3,500? The prior alone says ship; the test tips it to screening.
"""

import matplotlib.pyplot as plt

import integrand as ig

prior = ig.elicit.from_quantiles(ig.Beta, {0.5: 0.04, 0.9: 0.10})
print("Prior:", prior)

m = ig.Model()
rate = m.param("defect rate", prior)
m.observe("failures", ig.Binomial(40, rate), 5)

post = m.fit(seed=1)
cost = 50 * post.new(ig.Binomial(1000, rate))
print(f"Expected cost of shipping: {50 * 1000 * prior.mean():,.0f} before the test, {post.mean(cost):,.0f} after")
print(f"P(shipping costs more than screening) = {post.prob(cost > 3500):.2f}")
print(post.sensitivity(rate))

post.plot.prior_posterior("defect rate")
plt.show()
