"""The debate polls

ABC polled 639 voters before the debate of 25 September 1988, and 639 others after it. Did Bush's share of the decided
voters rise? The chance is about one in five.
"""

import matplotlib.pyplot as plt

import integrand as ig

m = ig.Model()
for when, answers in {"before": [294, 307, 38], "after": [288, 332, 19]}.items():
    share = m.param(f"share_{when}", ig.Dirichlet([1, 1, 1]))
    m.observe(f"answers_{when}", ig.Multinomial(639, share), answers)
    m.derive(when, share[0] / (share[0] + share[1]))

post = m.fit(seed=1)
print("Before:", post.marginal("before"))
print("After:", post.marginal("after"))
print(f"P(Bush gained) = {post.prob(m['after'] > m['before']):.3f}")

post.plot.density("before", "after").set_xlabel("Bush's share of the decided voters")
plt.show()
