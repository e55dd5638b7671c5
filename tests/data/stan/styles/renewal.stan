data { int T; vector[T] w; array[T] int y; }
parameters { real<lower=0> R; real<lower=0> seed; }
transformed parameters { vector[T] inf; inf[1:3] = rep_vector(seed, 3);
  for (t in 4:T) { real c = 0; for (s in 1:(t - 1)) c += inf[s] * w[t - s]; inf[t] = R * c; } }
model { R ~ normal(1, 1); seed ~ exponential(.1); y ~ poisson(inf); }
