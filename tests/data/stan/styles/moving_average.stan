data { int Q; int T; vector[T] y; }
parameters { real mu; real<lower=0> sigma; vector<lower=-1, upper=1>[Q] theta; }
transformed parameters { vector[T] eps; for (t in 1:T) { eps[t] = y[t] - mu; for (q in 1:min(t - 1, Q)) eps[t] = eps[t] - theta[q] * eps[t - q]; } }
model { vector[T] eta; mu ~ cauchy(0, 2.5); theta ~ normal(0, .3); sigma ~ cauchy(0, 2.5);
  for (t in 1:T) { eta[t] = mu; for (q in 1:min(t - 1, Q)) eta[t] = eta[t] + theta[q] * eps[t - q]; } y ~ normal(eta, sigma); }
