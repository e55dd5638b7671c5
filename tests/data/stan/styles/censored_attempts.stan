data { int nfails; int m; int z; }
parameters { real<lower=.25, upper=1> theta; }
model { z ~ binomial(m, theta); target += nfails * log(binomial_cdf(25 | m, theta) - binomial_cdf(14 | m, theta)); }
