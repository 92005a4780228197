data {
  int<lower=1> N;
  int<lower=1> J;
  array[N] int<lower=1, upper=J> diet;
  vector[N] time;
}
parameters {
  real<lower=0> sigma; // sd within a diet
  real<lower=0> tau; // sd between diets

  // Offsets and multipliers change the sampler's coordinates, not the model.
  // These follow the spread of mu and theta, however small or large tau is.
  real<offset=mean(time), multiplier=hypot(tau, 1)> mu;
  vector<offset=mean(time) + (mu - mean(time)) / (1 + square(tau)),
         multiplier=tau / hypot(tau, 1)>[J] theta;
}
model {
  target += -log(sigma); // flat in mu, log sigma and tau
  theta ~ normal(mu, tau);
  time ~ normal(theta[diet], sigma);
}
