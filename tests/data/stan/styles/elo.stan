data { int N; int K; array[N] int a; array[N] int c; array[N] int win; }
parameters { real<lower=0> k; vector[K] first; }
model { vector[K] r = first; first ~ normal(0, 1); k ~ normal(0, .3);
  for (n in 1:N) { real p = inv_logit(r[a[n]] - r[c[n]]); win[n] ~ bernoulli(p); r[a[n]] += k * (win[n] - p); r[c[n]] -= k * (win[n] - p); } }
