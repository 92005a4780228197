// Linear regression whose intercept and slopes vary by group.
// A group's effects are its correlated departures from the common ones.
data {
  int<lower=1> N;
  int<lower=0> K;
  int<lower=2> L;
  int<lower=1> J;
  matrix[N, K] X; // predictors, without a column of ones
  matrix[N, L] Z; // a column of ones, then the predictors whose slopes vary
  array[N] int<lower=1, upper=J> group;
  vector[N] y;

  // Where the data lie. The prior on the intercept applies at X_center, and a
  // group's first effect is its departure at Z_center. The ones stay ones.
  vector[K] X_center; // @default column_means(X)
  vector<lower=0>[K] X_scale; // @default column_sds(X)
  vector[L] Z_center; // @default column_means(Z) .* (column_ranges(Z) > 0)
  vector<lower=0>[L] Z_scale; // @default column_sds(Z) + (column_sds(Z) == 0)
  real y_center; // @default mean(y)
  real<lower=0> y_scale; // @default sd(y)

  // Prior settings
  real intercept_location; // @default y_center
  real<lower=0> intercept_scale; // @default 2.5 * y_scale
  vector[K] beta_location; // @default 0
  vector<lower=0>[K] beta_scale; // @default 2.5 * y_scale ./ X_scale
  real<lower=0> sigma_rate; // @default 1 / y_scale
  vector<lower=0>[L] tau_rate; // @default Z_scale / y_scale
  real<lower=0> correlation_shape; // @default 2
}
transformed data {
  vector[K] beta_unit = y_scale ./ X_scale; // the sampler's unit for beta
  vector[L] effect_unit = y_scale ./ Z_scale; // and for the effects
}
parameters {
  real<offset=y_center, multiplier=y_scale> intercept_centered;
  vector<multiplier=beta_unit>[K] beta;

  // These are in units of the data's spread, so that chains start near them.
  real<lower=0> sigma_standard;
  vector<lower=0>[L] tau_standard;
  cholesky_factor_corr[L] correlation_factor;
  array[J] vector[L] effect_standard;
}
transformed parameters {
  real intercept = intercept_centered - dot_product(X_center, beta);
  real sigma = y_scale * sigma_standard;
  vector[L] tau = effect_unit .* tau_standard; // sds between groups
  matrix[L, L] correlation = tcrossprod(correlation_factor);
  array[J] vector[L] group_effect;
  for (j in 1:J) {
    group_effect[j] = effect_unit .* effect_standard[j];
  }
}
model {
  vector[N] eta = intercept + X * beta;
  for (n in 1:N) {
    eta[n] += (Z[n] - Z_center') * group_effect[group[n]];
  }
  intercept_centered ~ normal(intercept_location, intercept_scale);
  beta ~ normal(beta_location, beta_scale);
  sigma_standard ~ exponential(sigma_rate * y_scale);
  tau_standard ~ exponential(tau_rate .* effect_unit);
  correlation_factor ~ lkj_corr_cholesky(correlation_shape);
  effect_standard ~ multi_normal_cholesky(
      rep_vector(0, L), diag_pre_multiply(tau_standard, correlation_factor));
  y ~ normal(eta, sigma);
}
