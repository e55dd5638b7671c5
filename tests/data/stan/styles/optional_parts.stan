data { int N; int K; int has; vector[N] y; matrix[N, K] X; }
parameters { array[has] real a; vector[K] b; real<lower=0> s; cholesky_factor_corr[K] L; matrix[K, 3] z; array[K] simplex[3] w; real<lower=0, upper=1> unused; }
transformed parameters { matrix[3, K] u = (diag_pre_multiply(b, L) * z)'; }
model { vector[N] mu = X * b; if (has) mu += a[1]; a ~ normal(0, 1); b ~ normal(0, 1); to_vector(z) ~ std_normal(); if (K > 0) L ~ lkj_corr_cholesky(2); y ~ normal(mu, s); }
generated quantities { matrix[K, K] R = multiply_lower_tri_self_transpose(L); real top = max(append_row(b, s)); }
