// Poisson regression for counts.
data {
  int<lower=1> N;
  int<lower=0> K;
  matrix[N, K] X; // predictors, without a column of ones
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
}
transformed data {
  vector[K] beta_unit = inv(X_scale); // the sampler's unit for beta
}
parameters {
  real<offset=y_center> intercept_centered;
  vector<multiplier=beta_unit>[K] beta;
}
transformed parameters {
  real intercept = intercept_centered - dot_product(X_center, beta);
}
model {
  vector[N] eta = intercept + X * beta + eta_offset;
  intercept_centered ~ normal(intercept_location, intercept_scale);
  beta ~ normal(beta_location, beta_scale);
  y ~ poisson_log(eta);
}
