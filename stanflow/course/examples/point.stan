// A point hypothesis leaves no parameter: the chance p is given.
data {
  int<lower=0> n;
  int<lower=0, upper=n> Y;
  real<lower=0, upper=1> p;
}
model {
  Y ~ binomial(n, p);
}
