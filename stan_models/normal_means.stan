// Estimates with known standard errors, partly pooled: a meta-analysis.
functions {
  // The posterior mean and sd of a normal mean, given estimates of it and
  // their precisions.
  real pooled_mean(real location, real scale, vector estimate,
                   vector precision) {
    return (location / square(scale) + dot_product(estimate, precision))
           / (inv_square(scale) + sum(precision));
  }
  real pooled_sd(real scale, vector precision) {
    return inv_sqrt(inv_square(scale) + sum(precision));
  }

  // The same for the mean of each group, given its own estimate.
  vector group_mean(real mu, real tau, vector estimate, vector precision) {
    return mu + (estimate - mu) .* precision ./ (inv_square(tau) + precision);
  }
  vector group_sd(real tau, vector precision) {
    return inv_sqrt(inv_square(tau) + precision);
  }
}
data {
  int<lower=1> J;
  vector[J] y;
  vector<lower=0>[J] sigma;

  // Prior settings
  real mu_location; // @default mean(y)
  real<lower=0> mu_scale; // @default 2.5 * fmax(sd(y), mean(sigma))
  real<lower=0> tau_rate; // @default 1 / fmax(sd(y), mean(sigma))
}
parameters {
  real<lower=0> tau; // sd between the true effects

  // Offsets and multipliers leave the model as it is. These are the posterior
  // means and sds given what is declared above, so the sampler meets no funnel.
  real<offset=pooled_mean(mu_location, mu_scale, y,
                          inv(square(tau) + square(sigma))),
       multiplier=pooled_sd(mu_scale, inv(square(tau) + square(sigma)))> mu;
  vector<offset=group_mean(mu, tau, y, inv_square(sigma)),
         multiplier=group_sd(tau, inv_square(sigma))>[J] theta;
}
model {
  mu ~ normal(mu_location, mu_scale);
  tau ~ exponential(tau_rate);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
