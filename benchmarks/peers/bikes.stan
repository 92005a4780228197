// The bike regression with the glue that a hand-written workflow needs.
data {
  int<lower=0> n;
  vector[n] Y;
  vector[n] X;
  int<lower=0, upper=1> prior_only;
}
parameters {
  real beta0;
  real beta1;
  real<lower=0> sigma;
}
model {
  if (!prior_only) {
    Y ~ normal(beta0 + beta1 * X, sigma);
  }
  beta0 ~ normal(-2000, 1000);
  beta1 ~ normal(100, 40);
  sigma ~ exponential(0.0008);
}
generated quantities {
  array[n] real Y_rep = normal_rng(beta0 + beta1 * X, sigma);
  vector[prior_only ? 0 : n] log_lik;
  for (i in 1:size(log_lik)) {
    log_lik[i] = normal_lpdf(Y[i] | beta0 + beta1 * X[i], sigma);
  }
}
