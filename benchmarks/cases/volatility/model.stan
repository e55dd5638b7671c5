data {
  int n;
  vector[n] y;
}
parameters {
  real mu;
  real<lower=0, upper=1> rho;
  real<lower=0> tau;
  vector[n] z;
}
model {
  vector[n] h = tau * z;
  h[1] /= sqrt(1 - square(rho));
  for (t in 2:n) h[t] += rho * h[t - 1];
  mu ~ normal(0, 2);
  rho ~ beta(10, 2);
  tau ~ normal(0, 0.5);
  z ~ std_normal();
  y ~ normal(0, exp((mu + h) / 2));
}
