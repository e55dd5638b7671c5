functions { int positive_rng(real l) { int k = poisson_rng(l); while (k == 0) k = poisson_rng(l); return k; }
  int zeros(array[] int y) { int n = 0; for (v in y) n += v == 0; return n; } }
data { int N; array[N] int y; }
transformed data { array[N - zeros(y)] int rest; { int at = 1; for (n in 1:N) { if (y[n] == 0) continue; rest[at] = y[n]; at += 1; } } }
parameters { real<lower=0, upper=1> theta; real<lower=0> lambda; }
model { zeros(y) ~ binomial(N, theta); for (k in rest) k ~ poisson(lambda) T[1, ]; }
generated quantities { array[N] int rep; for (n in 1:N) rep[n] = bernoulli_rng(theta) ? 0 : positive_rng(lambda); real mean_rep = mean(rep); }
