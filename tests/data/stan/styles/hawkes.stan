data { int N; vector[N] t; }
parameters { real<lower=0> mu; real<lower=0, upper=1> a; real<lower=0> b; }
model { mu ~ exponential(1); b ~ lognormal(0, .5); for (n in 1:N) target += log(mu + a * b * sum(exp(-b * (t[n] - t[1:(n - 1)]))));
  target += -100 * mu - a * sum(1 - exp(-b * (100 - t))); }
