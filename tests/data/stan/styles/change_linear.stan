data { int T; array[T] int D; }
parameters { real<lower=0> e; real<lower=0> l; }
transformed parameters { vector[T] lp; { vector[T + 1] a; vector[T + 1] b; a[1] = 0; b[1] = 0;
  for (t in 1:T) { a[t + 1] = a[t] + poisson_lpmf(D[t] | e); b[t + 1] = b[t] + poisson_lpmf(D[t] | l); }
  lp = rep_vector(b[T + 1], T) + head(a, T) - head(b, T); } }
model { e ~ exponential(1); l ~ exponential(1); target += log_sum_exp(lp); }
