data { int N; array[N] real x; }
transformed data { matrix[N, N] K = gp_exp_quad_cov(x, 1.0, 1.0); vector[N] mu = rep_vector(0, N); for (n in 1:N) K[n, n] += 0.1; }
parameters { vector[N] y; }
model { y ~ multi_normal(mu, K); }
