data {
  int J;
  array[J] real y;
  array[J] real s;
}
parameters {
  vector[J] z;
  real mu;
  real<lower=0> tau;
}
transformed parameters {
  vector[J] theta = mu + tau * z;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  for (j in 1:J) {
    target += std_normal_lpdf(z[j]);
    y[j] ~ normal(theta[j], s[j]);
  }
}
