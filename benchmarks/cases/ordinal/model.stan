data {
  int n, p, K;
  matrix[n, p] X;
  array[n] int y;
}
transformed data {
  array[n] int grade;
  for (i in 1:n) grade[i] = y[i] + 1;
}
parameters {
  vector[p] beta;
  ordered[K - 1] cuts;
}
model {
  beta ~ normal(0, 2.5);
  cuts ~ normal(0, 5);
  grade ~ ordered_logistic_glm(X, beta, cuts);
}
