data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] a;
  real<lower=0> s;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  s ~ exponential(1);
  a ~ normal(mu, tau);
  y ~ normal(a[g], s);
}
