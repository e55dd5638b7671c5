data { int J; array[J] int m; array[J] int k; }
parameters { real<lower=0, upper=1> phi; real<lower=1> kappa; vector<lower=0, upper=1>[J] theta; }
model { kappa ~ pareto(1, 1.5); theta ~ beta(phi * kappa, (1 - phi) * kappa); k ~ binomial(m, theta); }
generated quantities { array[J] int rnk; array[J] int best; int some = max(theta) > 0.15; array[J] int rep; int p_max; real p_sd;
  { array[J] int dsc = sort_indices_desc(theta); for (j in 1:J) rnk[dsc[j]] = j; } for (j in 1:J) best[j] = rnk[j] == 1;
  for (j in 1:J) rep[j] = binomial_rng(m[j], beta_rng(phi * kappa, (1 - phi) * kappa)); p_max = max(rep) >= max(k); p_sd = sd(to_vector(rep)); }
