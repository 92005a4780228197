// A mixture of K normals, told apart by the order of their means.
functions {
  real normal_mixture_lpdf(real y, vector weight, vector mu, vector sigma) {
    return log_sum_exp(log(weight ./ sigma) - 0.5 * square((y - mu) ./ sigma))
           - 0.5 * log(2 * pi());
  }
  real normal_mixture_rng(vector weight, vector mu, vector sigma) {
    int k = categorical_rng(weight);
    return normal_rng(mu[k], sigma[k]);
  }
}
data {
  int<lower=1> N;
  int<lower=1> K; // @default 2
  vector[N] y;

  // Prior settings
  real<lower=0> weight_concentration; // @default 2
  real mu_location; // @default mean(y)
  real<lower=0> mu_scale; // @default 2 * sd(y)
  real<lower=0> sigma_median; // @default sd(y) / K
  real<lower=0> sigma_log_scale; // @default 1
}
parameters {
  simplex[K] weight;
  ordered[K] mu_standard;
  vector<lower=0>[K] sigma;
}
transformed parameters {
  vector[K] mu = mu_location + mu_scale * mu_standard;
}
model {
  weight ~ dirichlet(rep_vector(weight_concentration, K));
  mu_standard ~ std_normal();
  sigma ~ lognormal(log(sigma_median), sigma_log_scale);
  for (n in 1:N) {
    y[n] ~ normal_mixture(weight, mu, sigma);
  }
}
