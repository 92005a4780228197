data {
  int<lower=1> N;
  vector[N] time;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
model {
  target += -log(sigma); // flat in mu and log sigma
  time ~ normal(mu, sigma);
}
