// Observations in groups, whose means are partly pooled.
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
  int<lower=1> N;
  int<lower=1> J;
  array[N] int<lower=1, upper=J> group;
  vector[N] y;

  // Prior settings
  real mu_location; // @default mean(y)
  real<lower=0> mu_scale; // @default 2.5 * sd(y)
  real<lower=0> tau_rate; // @default 1 / sd(y)
  real<lower=0> sigma_rate; // @default 1 / sd(y)
}
transformed data {
  vector[J] count = rep_vector(0, J);
  vector[J] average = rep_vector(0, J);
  for (n in 1:N) {
    count[group[n]] += 1;
    average[group[n]] += y[n];
  }
  average = average ./ fmax(count, 1);
}
parameters {
  real<lower=0> tau; // sd between groups
  real<lower=0> sigma; // sd within a group

  // Offsets and multipliers leave the model as it is. These are the posterior
  // means and sds given what is declared above, so the sampler meets no funnel
  // whether groups are small or large.
  real<offset=pooled_mean(mu_location, mu_scale, average,
                          count ./ (count * square(tau) + square(sigma))),
       multiplier=pooled_sd(mu_scale,
                            count ./ (count * square(tau) + square(sigma)))> mu;
  vector<offset=group_mean(mu, tau, average, count / square(sigma)),
         multiplier=group_sd(tau, count / square(sigma))>[J] theta;
}
model {
  mu ~ normal(mu_location, mu_scale);
  tau ~ exponential(tau_rate);
  sigma ~ exponential(sigma_rate);
  theta ~ normal(mu, tau);
  y ~ normal(theta[group], sigma);
}
