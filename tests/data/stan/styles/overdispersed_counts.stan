data { int N; array[N] int y; vector[N] ang; }
parameters { real<lower=0> a; real<lower=0> b; real<lower=0> kappa; real h; }
model { a ~ lognormal(2, .5); b ~ lognormal(1, .5); y ~ beta_neg_binomial(3, a, b); h ~ normal(0, 1); kappa ~ exponential(.3);
  target += kappa * sum(cos(ang)) - N * log(modified_bessel_first_kind(0, kappa)) + owens_t(h, kappa) + lambert_w0(kappa) - 0.1 * log_modified_bessel_first_kind(1.5, kappa); }
