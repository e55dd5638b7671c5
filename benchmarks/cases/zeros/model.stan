data {
  int n, p;
  matrix[n, p] X;
  array[n] int y;
}
parameters {
  vector[p] beta, gamma;
}
model {
  vector[n] eta = X * beta, odds = X * gamma;
  vector[n] counted = to_vector(y) .* eta - exp(eta);
  beta ~ normal(0, 2);
  gamma ~ normal(0, 2);
  target += -sum(log1p_exp(odds));
  for (i in 1:n) target += y[i] == 0 ? log_sum_exp(odds[i], counted[i]) : counted[i];
}
