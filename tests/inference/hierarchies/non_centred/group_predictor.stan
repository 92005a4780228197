data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[J] w;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  real c;
  vector[J] z;
}
transformed parameters {
  vector[J] m = mu + c * w;
  vector[J] a = m + tau * z;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  c ~ normal(0, 1);
  z ~ std_normal();
  y ~ normal(a[g], 1);
}
