// Counts with one rate, and a gamma prior on that rate.
data {
  int<lower=1> N;
  array[N] int<lower=0> Y;

  // Prior settings
  real<lower=0> lambda_shape; // @default 1
  real<lower=0> lambda_rate; // @default lambda_shape / fmax(mean(Y), 1)
}
parameters {
  real<lower=0> lambda;
}
model {
  lambda ~ gamma(lambda_shape, lambda_rate);
  Y ~ poisson(lambda);
}
