data { matrix[3, 4] y; }
parameters { sum_to_zero_matrix[3, 4] z; real<lower=0> s; }
model { s ~ lognormal(0, .3); to_vector(z) ~ normal(0, 1); to_vector(y) ~ normal(to_vector(z), s); }
