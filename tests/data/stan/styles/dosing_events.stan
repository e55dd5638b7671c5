data { int N; array[N] int id; vector[N] t; vector[N] amt; vector[N] y; }
parameters { vector[10] eta; real lk; real<lower=0> s; }
transformed parameters { vector[N] c; { real a = 0; for (n in 1:N) { if (n == 1 || id[n] != id[n - 1]) a = 0; else a *= exp(-exp(lk + .2 * eta[id[n]]) * (t[n] - t[n - 1])); a += amt[n]; c[n] = a; } } }
model { eta ~ std_normal(); lk ~ normal(-1, 1); for (n in 1:N) if (amt[n] == 0) y[n] ~ lognormal(log(c[n]), s); }
