// One sample from a normal with unknown mean and standard deviation.
data {
  int<lower=1> N;
  vector[N] y;

  // Prior settings
  real mu_location; // @default mean(y)
  real<lower=0> mu_scale; // @default 2.5 * sd(y)
  real<lower=0> sigma_rate; // @default 1 / sd(y)
}
parameters {
  real<lower=0> sigma;
  // The sampler moves mu in standard errors; the model is the same.
  real<offset=mean(y), multiplier=sigma / sqrt(N)> mu;
}
model {
  mu ~ normal(mu_location, mu_scale);
  sigma ~ exponential(sigma_rate);
  y ~ normal(mu, sigma);
}
