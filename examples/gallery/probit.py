"""Probit regression

How does the chance of diabetes in 200 Pima women depend on plasma glucose, allowing for body mass and age? Steeply:
for a woman of median mass and age it passes one half at about 160 mg/dl.
"""

import matplotlib.pyplot as plt
import pandas as pd

import integrand as ig

women = pd.read_csv("examples/data/pima.csv")

m = ig.regression("diabetic['Yes'] ~ glucose + bmi + age", women, family="bernoulli", link="probit")
post = m.fit(seed=1)
print(post)

post.plot.curve("glucose")
plt.show()
