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
  vector[J] z;
  vector[K] u;
  real<lower=0> s;
}
transformed parameters {
  vector[J] a = tau * z;
  vector[K] b = t2 * u;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  t2 ~ normal(0, 1);
  s ~ exponential(1);
  z ~ std_normal();
  u ~ std_normal();
  y ~ normal(mu + a[g] + b[h], s);
}
