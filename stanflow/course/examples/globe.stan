data {
  int<lower=0> N;
  array[N] int<lower=0, upper=1> water;
}
parameters {
  real<lower=0, upper=1> p;
}
model {
  p ~ uniform(0, 1);
  water ~ bernoulli(p);
}
