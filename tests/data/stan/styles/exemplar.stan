data { int S; int t; array[S] int a; array[S] int y; matrix[S, S] d1; matrix[S, S] d2; }
parameters { real<lower=0, upper=5> c; real<lower=0, upper=1> w; }
transformed parameters { vector<lower=0, upper=1>[S] r; array[S, S, 2] real u; array[S, S, 2] real v;
  for (i in 1:S) { vector[S] num; vector[S] den;
    for (j in 1:S) { real s = exp(-c * (w * d1[i, j] + (1 - w) * d2[i, j])); u[i, j, 1] = .5 * s; u[i, j, 2] = 0; v[i, j, 1] = 0; v[i, j, 2] = .5 * s;
      num[j] = u[i, j, a[j]]; den[j] = u[i, j, a[j]] + v[i, j, a[j]]; }
    r[i] = sum(num) / sum(den); } }
model { y ~ binomial(t, r); }
