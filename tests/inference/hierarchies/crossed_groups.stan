data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  int K;
  array[N] int<lower=1, upper=K> h;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  real<lower=0> t2;
  vector[J] a;
  vector[K] b;
  real<lower=0> s;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  t2 ~ normal(0, 1);
  s ~ exponential(1);
  a ~ normal(0, tau);
  b ~ normal(0, t2);
  y ~ normal(mu + a[g] + b[h], s);
}
