data { int R; int T; array[R, T] int<lower=0> y; vector[R] x; int K; }
transformed data { array[R] int max_y; for (i in 1:R) max_y[i] = max(y[i]); }
parameters { real a0; real a1; real b0; }
transformed parameters { vector[R] log_lambda = a0 + a1 * x; matrix[R, T] logit_p = rep_matrix(b0, R, T); }
model { b0 ~ normal(0, 1);
  for (i in 1:R) { vector[K - max_y[i] + 1] lp;
    for (j in 1:(K - max_y[i] + 1)) lp[j] = poisson_log_lpmf(max_y[i] + j - 1 | log_lambda[i]) + binomial_logit_lpmf(y[i] | max_y[i] + j - 1, logit_p[i]);
    target += log_sum_exp(lp); } }
generated quantities { array[R] int N; int total; real fit = 0; real fit_new = 0;
  for (i in 1:R) { vector[K + 1] lp;
    for (m in 0:(max_y[i] - 1)) lp[m + 1] = negative_infinity();
    for (m in max_y[i]:K) lp[m + 1] = poisson_log_lpmf(m | log_lambda[i]) + binomial_logit_lpmf(y[i] | m, logit_p[i]);
    N[i] = categorical_rng(softmax(lp)) - 1;
    for (j in 1:T) { real e = inv_logit(b0) * N[i]; int rep = binomial_rng(N[i], inv_logit(b0));
      fit += square(y[i, j] - e) / (e + 0.5); fit_new += square(rep - e) / (e + 0.5); } }
  total = sum(N); }
