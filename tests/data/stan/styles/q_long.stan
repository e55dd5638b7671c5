data { int N; array[N] int subj; array[N] int trial; array[N] int choice; vector[N] reward; }
parameters { real<lower=0, upper=1> up; real<lower=0, upper=1> down; real beta; }
model { vector[2] Q; beta ~ normal(0, 2);
  for (n in 1:N) { real d; if (trial[n] == 1) Q = rep_vector(0.5, 2);
    (choice[n] - 1) ~ bernoulli_logit(beta * (Q[2] - Q[1])); d = reward[n] - Q[choice[n]];
    if (d > 0) Q[choice[n]] = Q[choice[n]] + up * d; else Q[choice[n]] = Q[choice[n]] + down * d; } }
