data { int C; int I; array[C, I] int grade; array[I] int ncat; array[I, 2] real gam; array[I] real delta; }
parameters { array[C] real theta; }
model { array[C, I, 3] real p; array[C, I, 2] real Q; theta ~ normal(0, 3);
  for (i in 1:C) for (j in 1:I) { for (k in 1:(ncat[j] - 1)) Q[i, j, k] = inv_logit(delta[j] * (theta[i] - gam[j, k]));
    p[i, j, 1] = 1 - Q[i, j, 1]; for (k in 2:(ncat[j] - 1)) p[i, j, k] = Q[i, j, k - 1] - Q[i, j, k]; p[i, j, ncat[j]] = Q[i, j, ncat[j] - 1];
    if (grade[i, j] != -1) target += log(p[i, j, grade[i, j]]); } }
