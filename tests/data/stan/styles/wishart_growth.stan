data { int N; int T; array[T] real x; array[N, T] real y; }
parameters { array[N] vector[2] beta; vector[2] mu; real<lower=0> s2; cov_matrix[2] S; }
model { s2 ~ inv_gamma(0.001, 0.001); mu ~ normal(0, 100); S ~ inv_wishart(2, [[1, 0], [0, 1]]); for (n in 1:N) beta[n] ~ multi_normal(mu, S);
  for (n in 1:N) for (t in 1:T) y[n, t] ~ normal(beta[n, 1] + beta[n, 2] * x[t], sqrt(s2)); }
