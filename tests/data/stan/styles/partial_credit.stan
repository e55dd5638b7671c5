functions { real pcm(int y, real theta, vector beta) { vector[rows(beta) + 1] s = append_row(rep_vector(0.0, 1), theta - beta);
    return categorical_lpmf(y + 1 | softmax(cumulative_sum(s))); } }
data { int I; int J; int N; array[N] int ii; array[N] int jj; array[N] int y; }
transformed data { array[I] int m = rep_array(0, I); array[I] int pos; for (n in 1:N) if (y[n] > m[ii[n]]) m[ii[n]] = y[n];
  pos[1] = 1; for (i in 2:I) pos[i] = m[i - 1] + pos[i - 1]; }
parameters { vector[sum(m) - 1] free; vector[J] theta; real<lower=0> sigma; }
transformed parameters { vector[sum(m)] beta; beta[1:(sum(m) - 1)] = free; beta[sum(m)] = -1 * sum(free); }
model { target += normal_lpdf(beta | 0, 3); theta ~ normal(0, sigma); sigma ~ exponential(.1);
  for (n in 1:N) target += pcm(y[n], theta[jj[n]], segment(beta, pos[ii[n]], m[ii[n]])); }
