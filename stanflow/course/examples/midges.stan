data {
  int<lower=1> N;
  vector[N] wing_length;
}
parameters {
  real theta;
  real<lower=0> precision;
}
transformed parameters {
  real sigma = inv_sqrt(precision);
}
model {
  theta ~ normal(1.9, 0.95);
  precision ~ gamma(0.5, 0.005);
  wing_length ~ normal(theta, sigma);
}
