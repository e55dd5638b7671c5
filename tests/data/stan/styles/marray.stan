data { int T; array[T - 1, T] int marr; }
transformed data { array[T - 1] int rel; for (t in 1:(T - 1)) rel[t] = sum(marr[t]); }
parameters { vector<lower=0, upper=1>[T - 1] phi; real<lower=0, upper=1> p; }
transformed parameters { vector[T - 1] q = rep_vector(1 - p, T - 1); array[T - 1] simplex[T] pr;
  for (t in 1:(T - 1)) { pr[t, t] = phi[t] * p;
    for (j in (t + 1):(T - 1)) pr[t, j] = prod(phi[t:j]) * prod(q[t:(j - 1)]) * p;
    for (j in 1:(t - 1)) pr[t, j] = 0; }
  for (t in 1:(T - 1)) pr[t, T] = 1 - sum(pr[t, 1:(T - 1)]); }
model { for (t in 1:(T - 1)) marr[t] ~ multinomial(pr[t]); }
generated quantities { real fit_new; { array[T - 1, T] int again; matrix[T - 1, T] E;
  for (t in 1:(T - 1)) { again[t] = multinomial_rng(pr[t], rel[t]); for (j in 1:T) E[t, j] = square(sqrt(again[t, j]) - sqrt(rel[t] * pr[t, j])); }
  fit_new = sum(E); } }
