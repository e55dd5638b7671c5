data { int N; vector[N] rt; array[N] int up; }
parameters { real<lower=0> a; real<lower=0, upper=min(rt)> t0; real<lower=0, upper=1> w; real v; }
model { a ~ normal(1.5, 1); v ~ normal(0, 2); w ~ beta(4, 4);
  for (n in 1:N) if (up[n]) rt[n] ~ wiener(a, t0, w, v); else rt[n] ~ wiener(a, t0, 1 - w, -v); }
