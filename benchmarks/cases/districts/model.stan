data {
  int n, p, J;
  matrix[n, p] X;
  array[n] int group, y;
}
transformed data {
  array[n] int g;
  for (i in 1:n) g[i] = group[i] + 1;
}
parameters {
  real alpha;
  vector[p] beta;
  real<lower=0> tau;
  vector[J] z;
}
transformed parameters {
  vector[J] u = tau * z;
}
model {
  alpha ~ normal(0, 2.5);
  beta ~ normal(0, 2.5);
  tau ~ std_normal();
  z ~ std_normal();
  y ~ bernoulli_logit_glm(X, (alpha + u)[g], beta);
}
