data { vector[10] y; }
parameters { real m; }
model { target += normal_lpdf(y | m, 1); target += -0.5 * target(); m ~ normal(0, 1); }
