data { int N; array[N] vector[2] x; }
parameters { vector[2] mu; vector<lower=0>[2] lambda; real<lower=-1, upper=1> r; array[N] vector[2] y; }
transformed parameters { vector<lower=0>[2] sigma; cov_matrix[2] T; sigma[1] = inv_sqrt(lambda[1]); sigma[2] = inv_sqrt(lambda[2]);
  T[1, 1] = square(sigma[1]); T[1, 2] = r * sigma[1] * sigma[2]; T[2, 1] = r * sigma[1] * sigma[2]; T[2, 2] = square(sigma[2]); }
model { mu ~ normal(0, inv_sqrt(.001)); lambda ~ gamma(.001, .001); y ~ multi_normal(mu, T); for (i in 1:N) x[i] ~ normal(y[i], 0.3); }
