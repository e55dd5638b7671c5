data { int nmax; int m; array[m] int<lower=0, upper=nmax> k; }
transformed data { int nmin = max(k); }
parameters { real<lower=0, upper=1> theta; }
transformed parameters { vector[nmax] lp;
  for (n in 1:nmax) if (n < nmin) lp[n] = log(1.0 / nmax) + negative_infinity(); else lp[n] = log(1.0 / nmax) + binomial_lpmf(k | n, theta); }
model { target += log_sum_exp(lp); }
generated quantities { int<lower=1, upper=nmax> n; simplex[nmax] prob = softmax(lp); n = categorical_rng(prob); }
