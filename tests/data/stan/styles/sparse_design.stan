data { int N; int J; matrix[N, J] X; vector[N] y; }
transformed data { vector[rows(csr_extract_w(X))] w = csr_extract_w(X); array[size(csr_extract_v(X))] int v = csr_extract_v(X); array[N + 1] int u = csr_extract_u(X); }
parameters { vector[J] b; real<lower=0> tau; real<lower=0> s; }
model { b ~ normal(0, tau); tau ~ cauchy(0, 1); y ~ normal(csr_matrix_times_vector(N, J, w, v, u, b), s); }
generated quantities { matrix[N, J] dense = csr_to_dense_matrix(N, J, w * s, v, u); }
