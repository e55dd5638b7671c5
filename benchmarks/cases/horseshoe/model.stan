data {
  int n, p;
  matrix[n, p] X;
  vector[n] y;
}
parameters {
  real alpha;
  real<lower=0> tau, sigma;
  vector<lower=0>[p] lam;
  vector[p] z;
}
transformed parameters {
  vector[p] beta = tau * lam .* z;
}
model {
  alpha ~ normal(0, 10);
  tau ~ cauchy(0, 0.1);
  lam ~ cauchy(0, 1);
  z ~ std_normal();
  sigma ~ std_normal();
  y ~ normal_id_glm(X, alpha, beta, sigma);
}
