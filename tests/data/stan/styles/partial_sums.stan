functions { real part_lpmf(array[] int ys, int a, int z, vector x, vector b) { return bernoulli_logit_lupmf(ys | b[1] + b[2] * x[a:z]); } }
data { int N; array[N] int y; vector[N] x; }
parameters { vector[2] b; }
model { b ~ std_normal(); target += reduce_sum(part_lupmf, y, 1, x, b); }
