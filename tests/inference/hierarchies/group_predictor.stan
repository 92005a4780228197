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
  vector[J] a;
}
transformed parameters {
  vector[J] m = mu + c * w;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  c ~ normal(0, 1);
  a ~ normal(m, tau);
  y ~ normal(a[g], 1);
}
