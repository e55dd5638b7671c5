functions { vector predict_rng(array[] real x2, vector y, array[] real x, real a, real rho, real s) {
    int N = rows(y); int M = size(x2); matrix[N, N] L = cholesky_decompose(add_diag(gp_exp_quad_cov(x, a, rho), square(s)));
    vector[N] k = mdivide_right_tri_low(mdivide_left_tri_low(L, y)', L)'; matrix[N, M] C = gp_exp_quad_cov(x, x2, a, rho); matrix[N, M] v = mdivide_left_tri_low(L, C);
    return multi_normal_rng(C' * k, gp_exp_quad_cov(x2, a, rho) - v' * v + diag_matrix(rep_vector(1e-8, M))); } }
data { int N; int M; array[N] real x; array[M] real x2; vector[N] y; }
parameters { real<lower=0> rho; real<lower=0> a; real<lower=0> s; }
model { matrix[N, N] K; for (i in 1:(N - 1)) { K[i, i] = square(a) + square(s); for (j in (i + 1):N) { K[i, j] = square(a) * exp(-0.5 * square((x[i] - x[j]) / rho)); K[j, i] = K[i, j]; } }
  K[N, N] = square(a) + square(s); rho ~ inv_gamma(5, 5); a ~ std_normal(); s ~ std_normal(); y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(K)); }
generated quantities { vector[M] f = predict_rng(x2, y, x, a, rho, s); array[M] real y2 = normal_rng(f, s); }
