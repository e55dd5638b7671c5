functions { int total(array[,] int a) { int s = 0; for (i in 1:size(a)) s += sum(a[i]); return s; } }
data { int N; int D; array[N, D] int y; }
transformed data { int P = total(y); array[P] int np; array[P] int dp; array[N * D - P] int nn; array[N * D - P] int dn;
  { int i = 1; int j = 1; for (n in 1:N) for (d in 1:D) if (y[n, d] == 1) { np[i] = n; dp[i] = d; i += 1; } else { nn[j] = n; dn[j] = d; j += 1; } } }
parameters { vector[D] b; cholesky_factor_corr[D] L; vector<lower=0>[P] zp; vector<upper=0>[N * D - P] zn; }
transformed parameters { array[N] vector[D] z; for (n in 1:P) z[np[n], dp[n]] = zp[n]; for (n in 1:(N * D - P)) z[nn[n], dn[n]] = zn[n]; }
model { L ~ lkj_corr_cholesky(4); b ~ normal(0, 5); z ~ multi_normal_cholesky(b, L); }
generated quantities { corr_matrix[D] Omega = multiply_lower_tri_self_transpose(L); }
