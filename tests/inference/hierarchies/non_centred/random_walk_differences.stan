data {
  int T;
  vector[T] y;
}
parameters {
  real<lower=0> tau;
  vector[T] z;
}
transformed parameters {
  vector[T] x = cumulative_sum(append_row(2 * z[1], tau * z[2:T]));
}
model {
  tau ~ normal(0, 1);
  z ~ std_normal();
  y ~ normal(x, 1);
}
