data {
  int n, p, K;
  matrix[n, p] X;
  array[n] int y;
}
transformed data {
  array[n] int party;
  for (i in 1:n) party[i] = y[i] + 1;
}
parameters {
  matrix[p, K - 1] B;
}
model {
  to_vector(B) ~ normal(0, 2.5);
  party ~ categorical_logit_glm(X, rep_vector(0, K), append_col(rep_vector(0, p), B));
}
