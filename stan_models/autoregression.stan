// A stationary autoregression of order P, with any further predictors.
// The rows are equal steps of time, in order. The first P are taken as given.
functions {
  // The coefficients that have these partial autocorrelations, by the
  // Durbin-Levinson recursion.
  vector lag_coefficients(vector partial) {
    vector[rows(partial)] phi = partial;
    for (p in 2:rows(partial)) {
      vector[rows(partial)] shorter = phi;
      for (lag in 1:(p - 1)) {
        phi[lag] = shorter[lag] - partial[p] * shorter[p - lag];
      }
    }
    return phi;
  }
}
data {
  int<lower=1> N;
  int<lower=0> K; // @default 0
  int<lower=1, upper=N - 1> P; // @default 1
  // Any predictors, without a column of ones
  matrix[N, K] X; // @default 0
  vector[N] y;

  // Where the data lie. The prior on the intercept applies at X_center, with
  // the earlier values at y_center.
  vector[K] X_center; // @default column_means(X)
  vector<lower=0>[K] X_scale; // @default column_sds(X)
  real y_center; // @default mean(y)
  real<lower=0> y_scale; // @default sd(y)

  // Prior settings
  real intercept_location; // @default y_center
  real<lower=0> intercept_scale; // @default y_scale
  vector[K] beta_location; // @default 0
  vector<lower=0>[K] beta_scale; // @default 2.5 * y_scale ./ X_scale
  real<lower=0> partial_scale; // @default 1
  real<lower=0> sigma_rate; // @default 1 / y_scale
}
transformed data {
  vector[K] beta_unit = y_scale ./ X_scale; // the sampler's unit for beta
}
parameters {
  real<offset=y_center, multiplier=y_scale> intercept_centered;
  vector<multiplier=beta_unit>[K] beta;
  vector<lower=-1, upper=1>[P] partial; // these bounds make it stationary
  real<lower=0> sigma;
}
transformed parameters {
  vector[P] phi = lag_coefficients(partial);
  real intercept = intercept_centered - dot_product(X_center, beta)
                   - y_center * sum(phi);
}
model {
  vector[N] eta = intercept + X * beta;
  intercept_centered ~ normal(intercept_location, intercept_scale);
  beta ~ normal(beta_location, beta_scale);
  partial ~ normal(0, partial_scale);
  sigma ~ exponential(sigma_rate);
  for (n in (P + 1):N) {
    real mu = eta[n];
    for (lag in 1:P) {
      mu += phi[lag] * y[n - lag];
    }
    y[n] ~ normal(mu, sigma);
  }
}
