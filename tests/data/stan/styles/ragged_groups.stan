data { int N; int K; vector[N] y; array[K] int s; }
parameters { vector[K] mu; real<lower=0> sigma; real<lower=0> tau; }
model { int pos; pos = 1; mu ~ normal(0, tau); for (k in 1:K) { segment(y, pos, s[k]) ~ normal(mu[k], sigma); pos = pos + s[k]; } }
