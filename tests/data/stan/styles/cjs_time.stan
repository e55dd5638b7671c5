functions {
  int first_seen(array[] int h) { for (k in 1:size(h)) if (h[k]) return k; return 0; }
  int last_seen(array[] int h) { for (r in 0:(size(h) - 1)) { int k = size(h) - r; if (h[k]) return k; } return 0; }
  matrix never_again(int n, int T, matrix p, matrix phi) {
    matrix[n, T] chi;
    for (i in 1:n) { chi[i, T] = 1.0;
      for (t in 1:(T - 1)) { int now = T - t; int next = now + 1;
        chi[i, now] = (1 - phi[i, now]) + phi[i, now] * (1 - p[i, next - 1]) * chi[i, next]; } }
    return chi; }
}
data { int<lower=0> nind; int<lower=2> T; array[nind, T] int<lower=0, upper=1> y; }
transformed data { array[nind] int<lower=0, upper=T> first; array[nind] int<lower=0, upper=T> last;
  for (i in 1:nind) first[i] = first_seen(y[i]);
  for (i in 1:nind) last[i] = last_seen(y[i]); }
parameters { vector<lower=0, upper=1>[T - 1] alpha; real<lower=0, upper=1> mean_p; }
transformed parameters { matrix<lower=0, upper=1>[nind, T - 1] phi; matrix<lower=0, upper=1>[nind, T - 1] p; matrix<lower=0, upper=1>[nind, T] chi;
  for (i in 1:nind) { for (t in 1:(first[i] - 1)) { phi[i, t] = 0; p[i, t] = 0; }
    for (t in first[i]:(T - 1)) { phi[i, t] = alpha[t]; p[i, t] = mean_p; } }
  chi = never_again(nind, T, p, phi); }
model { for (i in 1:nind) if (first[i] > 0) {
    for (t in (first[i] + 1):last[i]) { 1 ~ bernoulli(phi[i, t - 1]); y[i, t] ~ bernoulli(p[i, t - 1]); }
    1 ~ bernoulli(chi[i, last[i]]); } }
