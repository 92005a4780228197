data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  int K;
  array[J] int<lower=1, upper=K> h;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  real<lower=0> t2;
  vector[J] z;
  vector[K] u;
}
transformed parameters {
  vector[K] b = mu + t2 * u;
  vector[J] a = b[h] + tau * z;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  t2 ~ normal(0, 1);
  z ~ std_normal();
  u ~ std_normal();
  y ~ normal(a[g], 1);
}
