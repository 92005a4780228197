// Daily bike rides against temperature, as in Bayes Rules!, chapter 9.
// The prior on the intercept is for a day of average temperature.
data {
  int<lower=1> n;
  vector[n] Y; // @default "rides"
  vector[n] X; // @default "temp_feel"
  real X_center; // @default mean(X)

  // Prior settings
  real beta0_location; // @default 5000
  real<lower=0> beta0_scale; // @default 1000
  real beta1_location; // @default 100
  real<lower=0> beta1_scale; // @default 40
  real<lower=0> sigma_rate; // @default 0.0008
}
parameters {
  real<offset=beta0_location, multiplier=beta0_scale> beta0_centered;
  real<offset=beta1_location, multiplier=beta1_scale> beta1;
  real<lower=0> sigma;
}
transformed parameters {
  real beta0 = beta0_centered - beta1 * X_center;
}
model {
  beta0_centered ~ normal(beta0_location, beta0_scale);
  beta1 ~ normal(beta1_location, beta1_scale);
  sigma ~ exponential(sigma_rate);
  Y ~ normal(beta0 + beta1 * X, sigma);
}
