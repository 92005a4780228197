data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  array[N] int y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] a;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  a ~ normal(mu, tau);
  y ~ bernoulli_logit(a[g]);
}
