data { int N; vector[N] y; }
parameters { vector[N] mu; vector[N] season; vector<lower=0>[3] s; }
model { s ~ lognormal(-1.5, .4); for (t in 12:N) season[t] ~ normal(-sum(season[(t - 11):(t - 1)]), s[1]);
  for (t in 2:N) mu[t] ~ normal(mu[t - 1], s[2]); y ~ normal(mu + season, s[3]); }
