data { int P; array[P] int k; int m; }
transformed data { real psi; psi = .5; }
parameters { real<lower=.5, upper=1> phi; real<lower=.5, upper=1> phi_prior; }
transformed parameters { array[P] vector[2] lp;
  for (i in 1:P) { lp[i, 1] = log(.5) + binomial_lpmf(k[i] | m, phi); lp[i, 2] = log(.5) + binomial_lpmf(k[i] | m, psi); } }
model { for (i in 1:P) target += log_sum_exp(lp[i]); }
generated quantities { array[P] int<lower=0, upper=1> z; for (i in 1:P) { vector[2] pr; pr = softmax(lp[i]); z[i] = bernoulli_rng(pr[1]); } }
