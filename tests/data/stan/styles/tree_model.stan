data { array[4] int k; }
parameters { real<lower=0, upper=1> c; real<lower=0, upper=1> r; real<lower=0, upper=1> u; }
transformed parameters { simplex[4] theta; theta[1] = c * r; theta[2] = (1 - c) * u ^ 2; theta[3] = (1 - c) * 2 * u * (1 - u); theta[4] = c * (1 - r) + (1 - c) * (1 - u) ^ 2; }
model { k ~ multinomial(theta); }
