functions { int first_seen(array[] int h) { for (k in 1:size(h)) if (h[k] != 3) return k; return 0; } }
data { int nind; int T; array[nind, T] int<lower=1, upper=3> y; }
transformed data { array[nind] int first; for (i in 1:nind) first[i] = first_seen(y[i]); }
parameters { vector<lower=0, upper=1>[2] phi; vector<lower=0, upper=1>[2] psi; vector<lower=0, upper=1>[2] p; }
transformed parameters { array[3, nind, T - 1] simplex[3] ps; array[3, nind, T - 1] simplex[3] po;
  for (i in 1:nind) for (t in 1:(T - 1)) {
    ps[1, i, t, 1] = phi[1] * (1 - psi[1]); ps[1, i, t, 2] = phi[1] * psi[1]; ps[1, i, t, 3] = 1 - phi[1];
    ps[2, i, t, 1] = phi[2] * psi[2]; ps[2, i, t, 2] = phi[2] * (1 - psi[2]); ps[2, i, t, 3] = 1 - phi[2];
    ps[3, i, t, 1] = 0; ps[3, i, t, 2] = 0; ps[3, i, t, 3] = 1;
    po[1, i, t, 1] = p[1]; po[1, i, t, 2] = 0; po[1, i, t, 3] = 1 - p[1];
    po[2, i, t, 1] = 0; po[2, i, t, 2] = p[2]; po[2, i, t, 3] = 1 - p[2];
    po[3, i, t, 1] = 0; po[3, i, t, 2] = 0; po[3, i, t, 3] = 1; } }
model { array[3] real acc; array[T] vector[3] gamma;
  for (i in 1:nind) if (first[i] > 0) {
    for (k in 1:3) gamma[first[i], k] = k == y[i, first[i]];
    for (t in (first[i] + 1):T) for (k in 1:3) {
      for (j in 1:3) acc[j] = gamma[t - 1, j] * ps[j, i, t - 1, k] * po[k, i, t - 1, y[i, t]];
      gamma[t, k] = sum(acc); }
    target += log(sum(gamma[T])); } }
