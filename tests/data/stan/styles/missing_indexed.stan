data { int No; int Nm; array[No] int io; array[Nm] int im; array[No] real xo; vector[No + Nm] y; }
parameters { array[Nm] real xm; real a; real b; real<lower=0> s; real m; }
transformed parameters { array[No + Nm] real x; x[io] = xo; x[im] = xm; }
model { x ~ normal(m, 1); y ~ normal(a + b * to_vector(x), s); }
