data {
  int J;
  array[J] real y;
  array[J] real s;
}
parameters {
  array[J] real theta;
  real mu;
  real<lower=0> tau;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  for (j in 1:J) {
    target += normal_lpdf(theta[j] | mu, tau);
    y[j] ~ normal(theta[j], s[j]);
  }
}
