// This is never run. It has the declarations and statements that most programs have, so that the
// C++ templates behind them are in the precompiled header. It has no effect on any result.
data {
  int<lower=0> N, K;
  real<lower=0> s;
  vector[N] x, y;
  vector<lower=0>[N] se;
  matrix[N, K] X;
  array[N] real z;
  array[N] int<lower=0> counts, trials;
  array[N] int<lower=1, upper=K> group;
}
transformed data {
  vector[N] centred = (x - mean(x)) / sd(x);
}
parameters {
  real a, b;
  real<lower=0> sigma;
  real<lower=0, upper=1> p;
  vector[K] beta;
  vector<lower=0>[K] tau;
  array[K] real gamma;
}
transformed parameters {
  vector[K] effect = a + sigma * beta;
  vector[N] mu = a + X * beta;
  for (k in 1:K) {
    effect[k] = a + sigma * gamma[k] + x[k] * inv_sqrt(inv_square(sigma) + se[k]);
  }
}
model {
  a ~ normal(0, 1);
  a ~ normal(0, s);
  a ~ normal(s, s);
  a ~ student_t(3, 0, s);
  sigma ~ cauchy(0, 1);
  sigma ~ cauchy(0, s);
  sigma ~ exponential(1);
  sigma ~ exponential(s);
  sigma ~ gamma(s, s);
  p ~ beta(s, s);
  beta ~ std_normal();
  beta ~ normal(0, 1);
  beta ~ normal(0, s);
  beta ~ normal(0, sigma);
  effect ~ normal(a, sigma);
  y ~ normal(a, sigma);
  y ~ normal(a + b * x, sigma);
  y ~ normal(a + X * beta, sigma);
  y ~ normal(effect[group], sigma);
  y ~ normal(mu, sigma);
  y ~ normal(mu, se);
  counts ~ bernoulli_logit(mu);
  counts ~ binomial(trials, p);
  counts ~ binomial_logit(trials, mu);
  counts ~ poisson_log(mu);
  for (n in 1:N) {
    y[n] ~ normal(effect[group[n]] + b * x[n], sigma);
  }
}
generated quantities {
  vector[N] log_lik, y_rep;
  for (n in 1:N) {
    log_lik[n] = normal_lpdf(y[n] | mu[n], sigma);
    y_rep[n] = normal_rng(mu[n], sigma);
  }
}
