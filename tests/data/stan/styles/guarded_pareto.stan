functions { real gpd_lpdf(vector y, real k, real s) { int N = rows(y);
    if (k < 0 && max(y) / s > -inv(k)) reject("out of range; found k, s = ", k, s); if (s <= 0) reject("s <= 0");
    if (abs(k) > 1e-15) return -(1 + inv(k)) * sum(log1p(y * (k / s))) - N * log(s); else return -sum(y) / s - N * log(s); }
  real gpd_rng(real k, real s) { if (s <= 0) reject("s <= 0"); if (abs(k) > 1e-15) return (uniform_rng(0, 1) ^ -k - 1) * s / k; else return -s * log(uniform_rng(0, 1)); } }
data { int N; vector[N] y; }
parameters { real<lower=0> s; real<lower=-s / max(y)> k; }
model { y ~ gpd(k, s); }
generated quantities { vector[N] ll; real rep = gpd_rng(k, s); for (n in 1:N) ll[n] = gpd_lpdf(rep_vector(y[n], 1) | k, s); }
