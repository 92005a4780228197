// Weibull regression for times to an event, some of them right-censored.
// One unit more of a predictor multiplies the time by exp(beta).
data {
  int<lower=1> N;
  int<lower=0> K;
  matrix[N, K] X; // predictors, without a column of ones
  vector<lower=1e-300>[N] y; // a time of 0 has no finite log density
  array[N] int<lower=0, upper=1> event; // 1 if it came at y, 0 if not by then

  // Where the data lie. The prior on the intercept applies at X_center.
  vector[K] X_center; // @default column_means(X)
  vector<lower=0>[K] X_scale; // @default column_sds(X)
  real y_center; // @default log(sum(y) / fmax(sum(event), 1))

  // Prior settings
  real intercept_location; // @default y_center
  real<lower=0> intercept_scale; // @default 2
  vector[K] beta_location; // @default 0
  vector<lower=0>[K] beta_scale; // @default 3 ./ column_ranges(X)
  real<lower=0> shape_median; // @default 1
  real<lower=0> shape_log_scale; // @default 1
}
transformed data {
  vector[K] beta_unit = inv(X_scale); // the sampler's unit for beta
}
parameters {
  real<offset=y_center> intercept_centered;
  vector<multiplier=beta_unit>[K] beta;
  real<lower=0> shape; // the hazard rises with time if this exceeds 1
}
transformed parameters {
  real intercept = intercept_centered - dot_product(X_center, beta);
}
model {
  vector[N] scale = exp(intercept + X * beta);
  intercept_centered ~ normal(intercept_location, intercept_scale);
  beta ~ normal(beta_location, beta_scale);
  shape ~ lognormal(log(shape_median), shape_log_scale);
  for (n in 1:N) {
    if (event[n] == 1) {
      y[n] ~ weibull(shape, scale[n]);
    } else {
      target += weibull_lccdf(y[n] | shape, scale[n]);
    }
  }
}
