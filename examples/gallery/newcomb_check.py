"""Newcomb's minimum exposes the normal model

Could a normal model have produced Newcomb's lowest timing, -44? Practically never. With t errors such a value is
unremarkable, and the estimate is both higher and tighter. Each picture's p is the share of replicates whose minimum
is at least Newcomb's.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import integrand as ig

y = pd.read_csv("examples/data/newcomb.csv")["deviation"]

_, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for errors, ax in zip(["normal", "t"], axes, strict=True):
    m = ig.Model()
    mu, sigma = m.param("mu", ig.Flat()), m.param("sigma", ig.LogFlat())
    m.observe("y", ig.Normal(mu, sigma) if errors == "normal" else ig.StudentT(2, mu, sigma), y)

    post = m.fit(seed=1)
    check = post.predictive_check("y", np.min, seed=1)
    print(f"{errors}: mu = {post.mean(mu):.1f} ± {post.std(mu):.1f}, P(a minimum this low) = {check.p_lower:.4f}")
    check.plot(ax=ax).set_xlabel(f"minimum, with {errors} errors")
plt.show()
