// Short waits and long ones. Each prior is uniform between the declared bounds,
// and the order of the means says which component is which.
data {
  int<lower=1> N;
  vector[N] waiting;
}
parameters {
  real<lower=0, upper=1> w; // the share of short waits
  real<lower=40, upper=100> mu1;
  real<lower=mu1, upper=100> mu2;
  real<lower=0, upper=20> sigma;
}
model {
  for (n in 1:N) {
    target += log_mix(w, normal_lpdf(waiting[n] | mu1, sigma),
                      normal_lpdf(waiting[n] | mu2, sigma));
  }
}
