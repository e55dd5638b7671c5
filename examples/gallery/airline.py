"""Airline accidents

Were fatal airline accidents becoming rarer from 1976 to 1985, and how many should 1986 bring? Probably, by about one a
year; expect 9 to 30. The linear rate needs no constraint, since a negative rate has zero density.
"""

import matplotlib.pyplot as plt
import numpy as np

import integrand as ig

year = np.arange(1976, 1986)
accidents = [24, 25, 31, 31, 22, 21, 26, 20, 16, 22]

m = ig.Model()
alpha, beta = m.param("alpha", ig.Flat()), m.param("beta", ig.Flat())
rate = alpha + beta * (year - 1975)
m.observe("accidents", ig.Poisson(rate), accidents)

post = m.fit(seed=1)
print(post)
print(f"P(falling) = {post.prob(beta < 0):.3f}")
print("Accidents in 1986:", *post.interval(post.new(ig.Poisson(alpha + 11 * beta))))

post.plot.curve(year, rate, data=(year, accidents)).set(xlabel="year", ylabel="fatal accidents")
plt.show()
