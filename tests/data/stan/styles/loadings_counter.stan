data { int N; int P; int D; matrix[N, P] y; }
transformed data { int M = D * (P - D) + (D * (D - 1)) %/% 2; }
parameters { vector[M] low; vector<lower=0>[D] dg; vector<lower=0>[P] psi; }
transformed parameters { cholesky_factor_cov[P, D] L; cov_matrix[P] Q;
  { int at = 0; for (i in 1:P) for (j in (i + 1):D) L[i, j] = 0; for (j in 1:D) { L[j, j] = dg[j]; for (i in (j + 1):P) { at += 1; L[i, j] = low[at]; } } }
  Q = L * L' + diag_matrix(psi); }
model { low ~ normal(0, 1); dg ~ normal(1, .3); psi ~ lognormal(-1, .3); for (j in 1:N) y[j] ~ multi_normal(rep_vector(0, P), Q); }
generated quantities { real det = determinant(Q); }
