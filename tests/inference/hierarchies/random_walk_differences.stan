data {
  int T;
  vector[T] y;
}
parameters {
  real<lower=0> tau;
  vector[T] x;
}
model {
  tau ~ normal(0, 1);
  x[1] ~ normal(0, 2);
  for (t in 2:T) {
    x[t] - x[t - 1] ~ normal(0, tau);
  }
  y ~ normal(x, 1);
}
