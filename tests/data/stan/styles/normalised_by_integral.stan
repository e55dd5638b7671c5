functions { real kernel(real x, real xc, array[] real th, array[] real xr, array[] int xi) { return x ^ th[1] * exp(-th[2] * x ^ 2); } }
data { int N; vector[N] y; }
transformed data { array[0] real xr; array[0] int xi; }
parameters { real<lower=0> a; real<lower=0> b; }
model { a ~ lognormal(0, .5); b ~ lognormal(0, .5); target += a * sum(log(y)) - b * dot_self(y) - N * log(integrate_1d(kernel, 0, positive_infinity(), {a, b}, xr, xi, 1e-8)); }
