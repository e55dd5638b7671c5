data { int T; vector[T] y; array[T] int seen; }
parameters { vector<lower=0>[3] s; }
model { vector[2] m = [0, 0]'; matrix[2, 2] P = diag_matrix(rep_vector(10, 2)); matrix[2, 2] F = [[1, 1], [0, 1]]; s ~ normal(0, 1);
  for (t in 1:T) { m = F * m; P = quad_form_sym(P, F') + diag_matrix(square(s[1:2]));
    if (seen[t]) { real v = P[1, 1] + square(s[3]); vector[2] K = P[, 1] / v; y[t] ~ normal(m[1], sqrt(v)); m += K * (y[t] - m[1]); P -= K * K' * v; } } }
