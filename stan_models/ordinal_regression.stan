// Ordered logistic regression for ranks or ratings.
// The log odds that y exceeds category c are X * beta - cutpoint[c].
data {
  int<lower=1> N;
  int<lower=0> K;
  int<lower=2> C; // categories
  matrix[N, K] X; // predictors, without a column of ones
  array[N] int<lower=1, upper=C> y;

  // Where the data lie. The prior on the shares applies at X_center.
  vector[K] X_center; // @default column_means(X)
  vector<lower=0>[K] X_scale; // @default column_sds(X)

  // Prior settings
  real<lower=0> share_concentration; // @default 1
  vector[K] beta_location; // @default 0
  vector<lower=0>[K] beta_scale; // @default 2.5 ./ X_scale
}
transformed data {
  vector[K] beta_unit = inv(X_scale); // the sampler's unit for beta
}
parameters {
  simplex[C] share; // each category's probability at X_center
  vector<multiplier=beta_unit>[K] beta;
}
transformed parameters {
  vector[C - 1] cutpoint = logit(cumulative_sum(share[1:(C - 1)]))
                           + dot_product(X_center, beta);
}
model {
  vector[N] eta = X * beta;
  share ~ dirichlet(rep_vector(share_concentration, C));
  beta ~ normal(beta_location, beta_scale);
  y ~ ordered_logistic(eta, cutpoint);
}
