data { int N; vector[N] t; vector[N] c; }
parameters { vector[2] mu; real<lower=0> lambda; real<lower=0, upper=N> tau; }
transformed parameters { real<lower=0> sigma = inv_sqrt(lambda); }
model { mu ~ normal(0, inv_sqrt(.001)); lambda ~ gamma(.001, .001);
  for (i in 1:N) { if ((t[i] - tau) < 0.0) c[i] ~ normal(mu[1], sigma); else c[i] ~ normal(mu[2], sigma); } }
