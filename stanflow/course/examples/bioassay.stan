// With no statement about alpha or beta, their prior is flat.
data {
  int<lower=1> N;
  vector[N] log_dose;
  array[N] int<lower=0> n;
  array[N] int<lower=0> deaths;
}
parameters {
  real alpha;
  real beta;
}
model {
  deaths ~ binomial_logit(n, alpha + beta * log_dose);
}
