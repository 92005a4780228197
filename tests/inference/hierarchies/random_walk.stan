data {
  int T;
  vector[T] y;
}
parameters {
  real<lower=0> tau;
  real<lower=0> s;
  vector[T] x;
}
model {
  tau ~ normal(0, 1);
  s ~ exponential(1);
  x[1] ~ normal(0, 2);
  x[2:T] ~ normal(x[1:(T - 1)], tau);
  y ~ normal(x, s);
}
