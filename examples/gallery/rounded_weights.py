"""Rounded weights

An object weighs 10, 10, 12, 11 and 9 pounds, to the nearest pound (a textbook exercise). Does the rounding matter? It
explains some of the scatter, so the sd comes out a little smaller. The unrounded readings can be asked about too.
"""

import integrand as ig

y = [10, 10, 12, 11, 9]

for name, data in {"Taken as exact": y, "Taken as rounded": ig.rounded(y)}.items():
    m = ig.Model()
    mu, sigma = m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())
    z = m.observe("z", ig.Normal(mu, sigma), data)
    post = m.fit(seed=1)
    print(name, post.summary("mu", "sigma"), sep="\n", end="\n\n")

print(f"Mean squared gap between the first two readings: {post.mean((z[0] - z[1]) ** 2):.2f}")
