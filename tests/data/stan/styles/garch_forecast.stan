data { int T; int H; array[T] real y; }
parameters { real mu; real<lower=0> a0; real<lower=0, upper=1> a1; real<lower=0, upper=(1 - a1)> b1; }
transformed parameters { array[T] real<lower=0> s; s[1] = 1; for (t in 2:T) s[t] = sqrt(a0 + a1 * pow(y[t - 1] - mu, 2) + b1 * pow(s[t - 1], 2)); }
model { y ~ normal(mu, s); }
generated quantities { vector[H] f; { real v = square(s[T]); real last = y[T]; for (h in 1:H) { v = a0 + a1 * square(last - mu) + b1 * v; last = normal_rng(mu, sqrt(v)); f[h] = last; } } }
