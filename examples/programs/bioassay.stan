data {
  int<lower=1> N;
  vector[N] dose;
  array[N] int<lower=0> animals, deaths;
}
parameters {
  real alpha, beta;
}
model {
  deaths ~ binomial_logit(animals, alpha + beta * dose);
}
generated quantities {
  real LD50 = -alpha / beta;
}
