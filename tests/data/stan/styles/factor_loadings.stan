data { int N; int P; array[N] vector[P] y; }
parameters { cholesky_factor_cov[P, 2] L; vector<lower=0>[P] psi; }
model { to_vector(L) ~ normal(0, 1); psi ~ lognormal(-1, .3); y ~ multi_normal(rep_vector(0, P), add_diag(L * L', psi)); }
