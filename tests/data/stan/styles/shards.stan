functions { vector part(vector beta, vector own, data array[] real x, data array[] int y) { return [bernoulli_logit_lpmf(y | beta[1] + own[1] + to_vector(x) * beta[2])]'; } }
data { int K; array[K, 10] real x; array[K, 10] int y; }
parameters { vector[2] beta; array[K] vector[1] own; }
model { beta ~ std_normal(); for (k in 1:K) own[k] ~ normal(0, .5); target += sum(map_rect(part, beta, own, x, y)); }
