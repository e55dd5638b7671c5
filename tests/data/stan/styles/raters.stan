data { int K; int I; int J; array[I, J] int y; }
transformed data { array[K] vector[K] beta; for (k in 1:K) { beta[k] = rep_vector(1, K); beta[k, k] = 10; } }
parameters { simplex[K] pi; array[J, K] simplex[K] theta; }
transformed parameters { array[I] vector[K] q; for (i in 1:I) { q[i] = log(pi); for (j in 1:J) for (k in 1:K) q[i, k] = q[i, k] + log(theta[j, k, y[i, j]]); } }
model { for (j in 1:J) for (k in 1:K) theta[j, k] ~ dirichlet(beta[k]); for (i in 1:I) target += log_sum_exp(q[i]); }
