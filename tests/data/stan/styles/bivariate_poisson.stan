functions { real pair_lpmf(array[] int n, real t1, real t2, real t3) {
    real s; real log_s; real mus; int m = min(n);
    if (size(n) != 2) reject("two counts are needed");
    if (is_inf(t1) || is_nan(t1)) reject("bad rate ", t1);
    s = poisson_log_lpmf(n[1] | t1) + poisson_log_lpmf(n[2] | t2) - exp(t3);
    if (m > 0) { mus = t3 - t1 - t2; log_s = s;
      for (k in 1:m) { log_s = log_s + log(n[1] - k + 1) + mus + log(n[2] - k + 1) - log(k); s = log_sum_exp(s, log_s); } }
    return s; } }
data { int R; array[R, 2] int y; }
parameters { real l; real<lower=0, upper=1> q; }
model { l ~ normal(0, 3); for (i in 1:R) y[i] ~ pair(l + log(q) + log1m(q), l + log(q) + log1m(q), l + 2 * log(q)); }
