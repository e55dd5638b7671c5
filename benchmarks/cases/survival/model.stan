data {
  int n, p;
  matrix[n, p] X;
  vector[n] t, event;
}
transformed data {
  vector[n] log_t = log(t);
}
parameters {
  real alpha;
  vector[p] beta;
  real<lower=0> shape;
}
model {
  vector[n] z = shape * (log_t - alpha - X * beta);
  alpha ~ normal(0, 5);
  beta ~ normal(0, 5);
  shape ~ lognormal(0, 1);
  target += sum(event) * log(shape) + dot_product(event, z) - sum(exp(z));
}
