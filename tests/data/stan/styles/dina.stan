data { int I; int J; int K; int C; matrix[J, I] y; matrix[C, K] al; matrix[I, C] xi; }
parameters { simplex[C] nu; array[I] real<lower=0, upper=1> slip; array[I] real<lower=0, upper=1> guess; }
model { array[C] real ps; matrix[I, C] pi; array[I] real items; slip ~ beta(5, 25); guess ~ beta(5, 25);
  for (c in 1:C) for (i in 1:I) pi[i, c] = (1 - slip[i]) ^ xi[i, c] * guess[i] ^ (1 - xi[i, c]);
  for (j in 1:J) { for (c in 1:C) { for (i in 1:I) items[i] = y[j, i] * log(pi[i, c]) + (1 - y[j, i]) * log(1 - pi[i, c]); ps[c] = log(nu[c]) + sum(items); }
    target += log_sum_exp(ps); } }
