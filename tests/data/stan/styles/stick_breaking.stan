data { int N; int C; array[N] real y; }
parameters { vector<lower=0, upper=1>[C - 1] v; ordered[C] mu; }
transformed parameters { simplex[C] w; w[1] = v[1]; for (j in 2:(C - 1)) w[j] = v[j] * (1 - v[j - 1]) * w[j - 1] / v[j - 1]; w[C] = 1 - sum(w[1:(C - 1)]); }
model { array[C] real ps; v ~ beta(2, 4); mu ~ normal([-1, 0, 3, 5], .5); for (i in 1:N) { for (c in 1:C) ps[c] = log(w[c]) + normal_lpdf(y[i] | mu[c], 1); target += log_sum_exp(ps); } }
