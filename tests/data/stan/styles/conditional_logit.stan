data { int N; int G; matrix[N, 2] X; array[G] int start; array[G] int end; array[G] int chosen; }
parameters { vector[2] b; }
model { vector[N] u = X * b; for (g in 1:G) target += log_softmax(u[start[g]:end[g]])[chosen[g]]; }
