functions { real skewed_lpdf(real y, real m, real s) { return -log(s) - log(y) - 0.5 * square((log(y) - m) / s) - 0.5 * log(2 * pi()); } }
data { int N; vector[N] x; vector[N] y; }
parameters { real a; real b; real<lower=0> s; }
model { for (n in 1:N) y[n] ~ skewed(a + b * x[n], s); }
