data { int K; int V; int M; int N; array[M] int z; array[N] int w; array[N] int doc; vector[K] alpha; vector[V] beta; }
parameters { simplex[K] theta; array[K] simplex[V] phi; }
model { theta ~ dirichlet(alpha); for (k in 1:K) phi[k] ~ dirichlet(beta);
  for (m in 1:M) z[m] ~ categorical(theta); for (n in 1:N) w[n] ~ categorical(phi[z[doc[n]]]); }
