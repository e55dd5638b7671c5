data { int T; vector[T] y; }
parameters { real<lower=0, upper=10> mean_lambda; real<lower=0, upper=10> sp; real<lower=0, upper=100> so; vector<lower=0>[T - 1] lambda; real<lower=0, upper=500> N1; }
transformed parameters { vector<lower=0>[T] N; N[1] = N1; for (t in 1:(T - 1)) N[t + 1] = N[t] * lambda[t]; }
model { sp ~ lognormal(-3, 0.3); lambda ~ normal(mean_lambda, sp); y ~ normal(N, so); }
generated quantities { vector[30] ahead; array[30] int count; ahead[1] = N[T]; count[1] = poisson_rng(N[T]);
  for (t in 2:30) { ahead[t] = ahead[t - 1] * normal_rng(1, sp); count[t] = binomial_rng(count[t - 1], 0.7) + poisson_rng(5); } }
