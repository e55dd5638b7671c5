data { int S; array[S] int c; }
parameters { real<lower=sum(c)> N; real<lower=0, upper=1> p; }
model { real left = N; for (s in 1:S) { target += lchoose(left, c[s]) + c[s] * log(p) + (left - c[s]) * log1m(p); left -= c[s]; } target += -2 * log(N); }
