data { int N; array[N] real y; }
parameters { real<upper=min(y)> L; real<lower=max(y)> U; real mu; real<lower=0> s; }
model { L ~ normal(-1, 1); U ~ normal(1, 1); mu ~ normal(0, 1); s ~ lognormal(0, .5); for (n in 1:N) y[n] ~ normal(mu, s) T[L, U]; }
generated quantities { real again = normal_rng(mu, s); int tries = 1; while (again < L || again > U) { again = normal_rng(mu, s); tries += 1; } }
