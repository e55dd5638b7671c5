functions { real lookup(real x, vector k, vector v) { int i = 1; while (i < rows(k) - 1 && x > k[i + 1]) i += 1; return v[i] + (v[i + 1] - v[i]) * (x - k[i]) / (k[i + 1] - k[i]); } }
data { int N; int K; vector[K] knots; vector[K] v; vector[N] y; }
parameters { real<lower=0, upper=5> x; }
model { y ~ normal(lookup(x, knots, v), 3); }
