data {
  int n;
  array[n] real x;
  vector[n] y;
}
parameters {
  real<lower=0> height, length, sigma;
}
model {
  matrix[n, n] K = add_diag(gp_exp_quad_cov(x, height, length), 1e-6 + square(sigma));
  height ~ std_normal();
  length ~ lognormal(-1, 1);
  sigma ~ std_normal();
  y ~ multi_normal_cholesky(rep_vector(0, n), cholesky_decompose(K));
}
