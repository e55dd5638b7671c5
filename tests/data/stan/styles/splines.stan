functions { vector basis(array[] real t, array[] real k, int j, int order);
  vector basis(array[] real t, array[] real k, int j, int order) { vector[size(t)] b; vector[size(t)] w1 = rep_vector(0, size(t)); vector[size(t)] w2 = w1;
    if (order == 1) for (i in 1:size(t)) b[i] = (k[j] <= t[i]) && (t[i] < k[j + 1]);
    else { if (k[j] != k[j + order - 1]) w1 = (to_vector(t) - k[j]) / (k[j + order - 1] - k[j]);
      if (k[j + 1] != k[j + order]) w2 = 1 - (to_vector(t) - k[j + 1]) / (k[j + order] - k[j + 1]);
      b = w1 .* basis(t, k, j, order - 1) + w2 .* basis(t, k, j + 1, order - 1); }
    return b; } }
data { int N; array[N] real X; vector[8] knots; vector[N] y; }
transformed data { matrix[10, N] B; vector[14] k = append_row(append_row(rep_vector(0, 3), knots), rep_vector(1, 3));
  for (j in 1:10) B[j, :] = to_row_vector(basis(X, to_array_1d(k), j, 4)); B[10, N] = 1; }
parameters { row_vector[10] raw; real<lower=0> s; real<lower=0> tau; }
transformed parameters { row_vector[10] a; a[1] = raw[1]; for (i in 2:10) a[i] = a[i - 1] + raw[i] * tau; }
model { raw ~ normal(0, 1); tau ~ normal(0, 1); s ~ normal(0, 1); y ~ normal(to_vector(a * B), s); }
