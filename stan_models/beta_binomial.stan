// Y successes in n trials, with a beta prior on the chance of success.
data {
  int<lower=0> n;
  int<lower=0, upper=n> Y;

  // Prior settings
  real<lower=0> pi_alpha; // @default 2
  real<lower=0> pi_beta; // @default 2
}
parameters {
  real<lower=0, upper=1> pi;
}
model {
  pi ~ beta(pi_alpha, pi_beta);
  Y ~ binomial(n, pi);
}
