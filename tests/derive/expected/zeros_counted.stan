data {
  int N;
  array[N] int<lower=0> k;
}
transformed data {
  int zeros = 0;
  for (n in 1:N) zeros += k[n] == 0;
}
parameters {
  real<lower=0, upper=1> p;
  real<lower=0> rate;
}
model {
  p ~ beta(2, 2);
  rate ~ gamma(2, 1);
  target += zeros * log_sum_exp(log(p), log1m(p) + poisson_lpmf(0 | rate));
  for (n in 1:N)
    if (k[n] > 0) target += log1m(p) + poisson_lpmf(k[n] | rate);
}
