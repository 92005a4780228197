data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] a;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  a ~ student_t(4, mu, tau);
  y ~ normal(a[g], 1);
}
