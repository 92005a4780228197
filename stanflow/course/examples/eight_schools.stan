data {
  int<lower=1> J;
  vector[J] y;
  vector<lower=0>[J] sigma;
  int<lower=0, upper=1> flat; // 1 for flat priors on mu and tau
}
parameters {
  real<lower=0> tau;

  // Offsets and multipliers change the sampler's coordinates, not the model.
  // Those of theta are its mean and sd given mu and tau, so there is no funnel.
  real<multiplier=hypot(tau, 10)> mu;
  vector<offset=mu + (y - mu) ./ (1 + square(sigma / tau)),
         multiplier=sigma ./ hypot(1, sigma / tau)>[J] theta;
}
model {
  if (!flat) {
    mu ~ normal(0, 5);
    tau ~ cauchy(0, 5);
  }
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
