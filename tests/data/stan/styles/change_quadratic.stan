data { int T; array[T] int D; }
parameters { real<lower=0> e; real<lower=0> l; }
transformed parameters { vector[T] lp = rep_vector(-log(T), T);
  for (s in 1:T) for (t in 1:T) lp[s] = lp[s] + poisson_lpmf(D[t] | t < s ? e : l); }
model { e ~ exponential(1); l ~ exponential(1); target += log_sum_exp(lp); }
generated quantities { int s = categorical_logit_rng(lp); real before = 0; for (t in 1:(s - 1)) before += D[t]; real after = mean(to_vector(D[s:T])); }
