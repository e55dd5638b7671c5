data { int N; vector[N] t; vector[N] x; array[N] int event; }
parameters { real<lower=0> k; real a; real b; }
model { k ~ gamma(1, .1); for (n in 1:N) if (event[n] == 1) t[n] ~ weibull(k, exp(a + b * x[n])); else target += weibull_lccdf(t[n] | k, exp(a + b * x[n])); }
