data {
  int n, J;
  array[n] int group;
  vector[n] x, y;
}
transformed data {
  array[n] int g;
  for (i in 1:n) g[i] = group[i] + 1;
}
parameters {
  vector[2] beta;
  vector<lower=0>[2] tau;
  cholesky_factor_corr[2] L;
  real<lower=0> sigma;
  matrix[J, 2] z;
}
transformed parameters {
  matrix[J, 2] u = z * diag_pre_multiply(tau, L)';
}
model {
  beta ~ normal(0, 5);
  tau ~ std_normal();
  L ~ lkj_corr_cholesky(2);
  sigma ~ std_normal();
  to_vector(z) ~ std_normal();
  y ~ normal(beta[1] + u[g, 1] + (beta[2] + u[g, 2]) .* x, sigma);
}
