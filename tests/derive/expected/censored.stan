data {
  int N;
  vector<lower=0>[N] y;
  array[N] int<lower=0, upper=1> event;
}
parameters {
  real<lower=0> shape, scale;
}
model {
  shape ~ lognormal(0, 0.5);
  scale ~ lognormal(0, 1);
  for (n in 1:N) {
    if (event[n]) y[n] ~ weibull(shape, scale);
    else target += weibull_lccdf(y[n] | shape, scale);
  }
}
