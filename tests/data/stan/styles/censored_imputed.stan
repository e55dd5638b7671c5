data { int No; int Nc; vector[No] y; real<lower=max(y)> U; vector[Nc] last; }
parameters { array[Nc] real<lower=U> yc; vector<lower=1>[Nc] ratio; real mu; real<lower=0> s; }
model { y ~ normal(mu, s); yc ~ normal(mu, s); for (i in 1:Nc) ratio[i] ~ weibull(2, exp(mu) / last[i]); }
