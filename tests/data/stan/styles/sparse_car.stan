functions { real car_lpdf(vector phi, real tau, real a, array[,] int e, vector D, vector lam, int n, int m) {
    row_vector[n] pw = rep_row_vector(0, n); vector[n] ld;
    for (i in 1:m) { pw[e[i, 1]] = pw[e[i, 1]] + phi[e[i, 2]]; pw[e[i, 2]] = pw[e[i, 2]] + phi[e[i, 1]]; }
    for (i in 1:n) ld[i] = log1m(a * lam[i]);
    return 0.5 * (n * log(tau) + sum(ld) - tau * ((phi .* D)' * phi - a * (pw * phi))); } }
data { int N; int E; matrix[N, N] W; array[N] int y; }
transformed data { array[E, 2] int e; vector[N] D; vector[N] lam;
  { int c = 1; for (i in 1:(N - 1)) for (j in (i + 1):N) if (W[i, j] == 1) { e[c, 1] = i; e[c, 2] = j; c = c + 1; } }
  for (i in 1:N) D[i] = sum(W[i]); lam = eigenvalues_sym(quad_form(W, diag_matrix(inv_sqrt(D)))); }
parameters { real b; vector[N] phi; real<lower=0> tau; real<lower=0, upper=1> a; }
model { phi ~ car(tau, a, e, D, lam, N, E); b ~ normal(0, 3); tau ~ gamma(2, 2); y ~ poisson_log(b + phi); }
