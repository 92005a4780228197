data {
  int N, J;
  array[N] int<lower=1, upper=J> group;
  vector[N] x, y;
}
parameters {
  vector[J] a;
  real b;
  real<lower=0> tau, sigma;
}
model {
  b ~ normal(0, 1);
  tau ~ exponential(1);
  sigma ~ exponential(1);
  a ~ normal(0, tau);
  log(y) ~ normal(a[group] + b * x, sigma);
}
