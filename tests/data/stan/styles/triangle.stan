parameters { real<lower=-1, upper=1> y; real<lower=-(1 - abs(y)), upper=1 - abs(y)> x; }
model { target += log1m(abs(y)); }
