data { int N; matrix[N, 2] x; array[N] int event; }
parameters { vector[2] b; }
model { vector[N] eta = x * b; real denom = negative_infinity(); b ~ normal(0, 2);
  for (n in 1:N) { denom = log_sum_exp(denom, eta[n]); if (event[n]) target += eta[n] - denom; } }
