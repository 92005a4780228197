data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  array[N] int y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
}
transformed parameters {
  vector[J] a = tau * z;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  z ~ std_normal();
  y ~ poisson_log(mu + a[g]);
}
