data { vector[10] y; }
parameters { real u; vector[2] v; vector[3] o; }
transformed parameters { real s = lower_bound_jacobian(u, 0); vector[3] w = simplex_jacobian(v); vector[3] c = ordered_jacobian(o); }
model { s ~ exponential(1); w ~ dirichlet([2, 3, 4]'); c ~ normal(0, 1); y ~ normal(dot_product(w, c), s); }
generated quantities { real back = lower_bound_unconstrain(s, 0); vector[2] vb = simplex_unconstrain(w); }
