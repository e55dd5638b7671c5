data { int K; int V; int T; int U; array[T] int w; array[T] int z; array[U] int u; }
parameters { array[K] simplex[K] theta; array[K] simplex[V] phi; }
model { for (t in 1:T) w[t] ~ categorical(phi[z[t]]); for (t in 2:T) z[t] ~ categorical(theta[z[t - 1]]);
  { array[K] real acc; array[U, K] real gamma; for (k in 1:K) gamma[1, k] = log(phi[k, u[1]]);
    for (t in 2:U) for (k in 1:K) { for (j in 1:K) acc[j] = gamma[t - 1, j] + log(theta[j, k]) + log(phi[k, u[t]]); gamma[t, k] = log_sum_exp(acc); }
    target += log_sum_exp(gamma[U]); } }
generated quantities { array[U] int<lower=1, upper=K> path; real best_lp;
  { array[U, K] int back; array[U, K] real best; for (k in 1:K) best[1, k] = log(phi[k, u[1]]);
    for (t in 2:U) for (k in 1:K) { best[t, k] = negative_infinity();
      for (j in 1:K) { real lp = best[t - 1, j] + log(theta[j, k]) + log(phi[k, u[t]]); if (lp > best[t, k]) { back[t, k] = j; best[t, k] = lp; } } }
    best_lp = max(best[U]); for (k in 1:K) if (best[U, k] == best_lp) path[U] = k;
    for (t in 1:(U - 1)) path[U - t] = back[U - t + 1, path[U - t + 1]]; } }
