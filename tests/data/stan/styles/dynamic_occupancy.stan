data { int S; int J; int Y; array[S, J, Y] int y; }
parameters { real<lower=0, upper=1> psi1; vector<lower=0, upper=1>[Y - 1] phi; vector<lower=0, upper=1>[Y - 1] gam; vector<lower=0, upper=1>[Y] p; }
model { for (i in 1:S) { array[Y] vector[2] f;
    for (k in 1:Y) { int seen = sum(y[i, :, k]); vector[2] e; e[1] = exp(bernoulli_lpmf(y[i, :, k] | p[k])); e[2] = seen == 0;
      if (k == 1) f[k] = [psi1, 1 - psi1]' .* e;
      else f[k] = ([[phi[k - 1], 1 - phi[k - 1]], [gam[k - 1], 1 - gam[k - 1]]]' * f[k - 1]) .* e; }
    target += log(sum(f[Y])); } }
generated quantities { array[S, Y] int z; array[Y] int occupied; vector[Y] psi; psi[1] = psi1;
  for (k in 2:Y) psi[k] = psi[k - 1] * phi[k - 1] + (1 - psi[k - 1]) * gam[k - 1];
  for (i in 1:S) { z[i, 1] = bernoulli_rng(psi1); for (k in 2:Y) z[i, k] = bernoulli_rng(z[i, k - 1] * phi[k - 1] + (1 - z[i, k - 1]) * gam[k - 1]); }
  for (k in 1:Y) occupied[k] = sum(z[1:S, k]); }
