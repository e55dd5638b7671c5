"""Variable selection

Which of 15 predictors explain the crime rates of 47 US states in 1960? All 32,768 regressions are weighed exactly.
Inequality and education are nearly sure to belong. The two years' spending on police, `Po1` and `Po2`, stand in for
each other, and no single model is probable.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import integrand as ig

states = pd.read_csv("examples/data/crime.csv")
logs = np.log(states.drop(columns="So")).assign(So=states["So"])  # So marks the southern states

found = ig.select_variables(logs.drop(columns="crime"), logs["crime"], seed=1)
print(found)

pd.Series(found.inclusion).sort_values().plot.barh(xlabel="inclusion probability", xlim=(0, 1))
plt.show()
