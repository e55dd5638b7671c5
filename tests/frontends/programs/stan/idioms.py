"""Small programs in the styles that people write, each with the roles that should be found in it."""

DATA = {
    "N": 12,
    "y": [0.3, 1.2, 0.8, 2.5, 1.9, 0.4, 1.1, 3.0, 2.2, 0.9, 1.4, 0.6],
    "k": [0, 2, 1, 0, 5, 3, 0, 1, 4, 2, 0, 1],
    "group": [1, 2, 3, 1, 2, 3, 3, 3, 1, 2, 1, 3],
}
HEAD = "data { int N; vector[N] y; array[N] int<lower=0> k; array[N] int<lower=1, upper=3> group; }\n"


def program(parameters, model, functions="", transformed=""):
    return (
        f"functions {{ {functions} }}\n{HEAD}parameters {{ {parameters} }}\n"
        f"transformed parameters {{ {transformed} }}\nmodel {{ {model} }}"
    )


IDIOMS = {
    "rows": (
        program(
            "real mu; real<lower=0> tau; vector<offset=mu, multiplier=tau>[3] a; real<lower=0.1> s;",
            "for (i in 1:N) target += normal_lpdf(y[i] | a[group[i]], s); for (x in a) x ~ normal(mu, tau);"
            "tau ~ cauchy(0, 1); s ~ gamma(2, 1);",
        ),
        "Flat HalfCauchy Normal Truncated | y",
    ),
    "gathered priors": (
        program(
            "vector[3] b; real<lower=0> s;",
            "target += lprior + normal_lpdf(y | b[group], s);",
            transformed="real lprior = normal_lpdf(b[2] | 1, 2); lprior += student_t_lpdf(b[3] | 3, 0, 1);"
            "lprior += normal_lpdf(b[1] | 0, 5); lprior += normal_lpdf(s | 0, 2) - normal_lccdf(0 | 0, 2);",
        ),
        "Normal StudentT HalfNormal | y",
    ),
    "bounds do not renormalise": (
        program("real m; real<lower=0> x; real<lower=m, upper=m + 1 + x> z;", "m ~ normal(0, 1); x ~ normal(m, 1);"),
        "Normal Flat Flat | term term",
    ),
    "truncation does": (
        program(
            "real m; real<lower=0> x;",
            "m ~ normal(0, 1); x ~ normal(m, 1) T[0, ]; y ~ normal(m, x) T[0, 4]; k ~ poisson(x) T[, 6];",
        ),
        "Normal Truncated | y k",
    ),
    "no Jacobian": (program("real<lower=0> s;", "log(s) ~ normal(0, 1); log(y) ~ normal(0, s);"), "Flat | term line"),
    "two priors": (
        program("real a; real b;", "a ~ normal(b, 1); b ~ normal(a, 2); b ~ cauchy(0, 1);"),
        "Flat Normal | term term",
    ),
    "chain": (
        program(
            "real<lower=-1, upper=1> phi; real<lower=0> s; vector[N] h;",
            "h[1] ~ normal(0, s / sqrt(1 - phi^2)); for (t in 2:N) h[t] ~ normal(phi * h[t - 1], s);"
            "y ~ normal(0, exp(h / 2)); s ~ exponential(1);",
        ),
        "Flat Exponential AR1 | y",
    ),
    "walks": (
        program(
            "real<lower=0> s; vector[N] u; vector[N] v; vector[N] w;",
            "u[1] ~ normal(0, 9); for (t in 2:N) u[t] ~ normal(u[t - 1], s);"
            "v[3:] ~ normal(2 * v[2:N - 1] - v[:N - 2], 1);"
            "w[1] ~ normal(0, 1); w[2:] ~ normal(w[:N - 1] / 2, 1); y ~ normal(u + v + w, 1);",
        ),
        "Flat RandomWalk RandomWalk Normal | term y",
    ),
    "circle": (
        program("vector[N] h;", "h[1] ~ normal(h[N], 1); h[2:] ~ normal(h[:N - 1], 1); y ~ normal(h, 1);"),
        "Flat | term term y",
    ),
    "correlated effects": (
        program(
            "cholesky_factor_corr[2] L; vector<lower=0>[2] s; matrix[2, 3] z; array[3] vector[2] u;",
            "L ~ lkj_corr_cholesky(2); s ~ normal(0, 1); to_vector(z) ~ std_normal();"
            "for (j in 1:3) u[j] ~ multi_normal_cholesky([0, 1]', diag_pre_multiply(s, L));"
            "for (i in 1:N) y[i] ~ normal(b[1, group[i]] + u[group[i]][2] * k[i], 1);",
            transformed="matrix[2, 3] b = diag_pre_multiply(s, L) * z;",
        ),
        "LKJ HalfNormal Normal MvNormal | y",
    ),
    "types without priors": (
        program(
            "cov_matrix[2] S; corr_matrix[3] C; cholesky_factor_corr[3] L; cholesky_factor_cov[2] F; simplex[3] p;"
            "positive_ordered[2] o; sum_to_zero_vector[3] z;",
            "target += -S[1, 1] - S[2, 2] + C[1, 2] + L[3, 2] - sum(square(F)) + p[1] - sum(o) - dot_self(z) + z[1];",
        ),
        "JeffreysCovariance LKJ LKJ JeffreysCovariance Dirichlet Flat Flat | term term term term",
    ),
    "neighbours": (
        program(
            "sum_to_zero_vector[4] u; sum_to_zero_vector[4] w;",
            "for (i in 1:3) target += -2 * (u[i] - u[i + 1])^2; w ~ normal(0, 1); k ~ poisson_log(u[group]);"
            "target += -0.5 * dot_self(w[{1, 2, 3, 2}] - w[{2, 3, 4, 1}]);",
        ),
        "ICAR Flat | term k term",
    ),
    "categories": (
        program(
            "simplex[3] p; ordered[2] c; real b;",
            "p ~ dirichlet(rep_vector(2, 3)); c ~ normal(0, 2); group ~ categorical(p);"
            "for (i in 1:N) group[i] ~ ordered_logistic(b * y[i], c);",
        ),
        "Dirichlet Normal Flat | group group",
    ),
    "weights": (
        program("real m;", "for (i in 1:N) target += k[i] * normal_lpdf(y[i] | m, 1);"),
        "Flat | y",
    ),
    "mixture": (
        program(
            "real<lower=0, upper=1> p; ordered[2] m;",
            "m ~ normal(0, 2); for (i in 1:N)"
            "target += log_mix(p, normal_lpdf(y[i] | m[1], 1), student_t_lpdf(y[i] | 4, m[2], 2));",
        ),
        "Flat Normal | y",
    ),
    "functions": (
        program(
            "real m; real<lower=0, upper=1> p;",
            "prior_lp(m); for (i in 1:N) { k[i] ~ inflated(exp(m), p); target += -huber(y[i] - m) / twice(3); }"
            'if (m > 5) reject("m is ", m);',
            "void prior_lp(real m) { m ~ normal(0, 1); } int twice(int n) { return n ? 2 + twice(n - 1) : 0; }"
            "real twice(real x) { return 0; }"
            "real huber(real r) { if (abs(r) < 1) return r^2 / 2; return abs(r) - 0.5; }"
            "real inflated_lpmf(int k, real rate, real p) { if (k == 0) { return log(p + (1 - p) * exp(-rate)); }"
            "else { return log1m(p) + poisson_lupmf(k | rate); } }",
        ),
        "Normal Flat | k term term",
    ),
    "ragged": (
        program(
            "real a;",
            "for (i in 1:N) { vector[k[i]] v; int j = 0; while (j < k[i]) { j += 1; v[j] = a * j; }"
            "target += -dot_self(v) + sum(head(y, k[i])) * a; }",
        ),
        "Flat | term",
    ),
    "equations": (
        program(
            "real<lower=0> r;",
            "array[3] vector[1] x = ode_rk45_tol(growth, [0.5]', 0, {1.0, 2, 3}, 1e-11, 1e-11, 100000, r);"
            "target += reduce_sum(part, to_array_1d(y), 1, x[group, 1]);",
            "vector growth(real t, vector x, real r) { return r * x .* (1 - x / 3); }"
            "real part(array[] real y, int a, int b, array[] real m) { return normal_lpdf(y | m[a:b], 1); }",
        ),
        "Flat | line",
    ),
}
