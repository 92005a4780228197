// Negative-binomial regression for overdispersed counts, by group.
// Each group's intercept departs from the common one by its group_effect.
data {
  int<lower=1> N;
  int<lower=0> K;
  int<lower=1> J;
  matrix[N, K] X; // predictors, without a column of ones
  array[N] int<lower=1, upper=J> group;
  array[N] int<lower=0> y;
  vector[N] eta_offset; // @default 0

  // Where the data lie. The prior on the intercept applies at X_center.
  vector[K] X_center; // @default column_means(X)
  vector<lower=0>[K] X_scale; // @default column_sds(X)
  real y_center; // @default log((sum(y) + 0.5) / sum(exp(eta_offset)))

  // Prior settings
  real intercept_location; // @default y_center
  real<lower=0> intercept_scale; // @default 2
  vector[K] beta_location; // @default 0
  vector<lower=0>[K] beta_scale; // @default 3 ./ column_ranges(X)
  real<lower=0> dispersion_rate; // @default 1
  real<lower=0> tau_rate; // @default 1
}
transformed data {
  vector[K] beta_unit = inv(X_scale); // the sampler's unit for beta
}
parameters {
  real<offset=y_center> intercept_centered;
  vector<multiplier=beta_unit>[K] beta;
  real<lower=0> dispersion; // variance = mean + dispersion * mean^2
  real<lower=0> tau; // sd between groups
  vector[J] group_effect;
}
transformed parameters {
  real intercept = intercept_centered - dot_product(X_center, beta);
  real phi = inv(dispersion);
}
model {
  vector[N] eta = intercept + X * beta + group_effect[group] + eta_offset;
  intercept_centered ~ normal(intercept_location, intercept_scale);
  beta ~ normal(beta_location, beta_scale);
  dispersion ~ exponential(dispersion_rate);
  tau ~ exponential(tau_rate);
  group_effect ~ normal(0, tau);
  y ~ neg_binomial_2_log(eta, phi);
}
