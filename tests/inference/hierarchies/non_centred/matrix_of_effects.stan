data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] x;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  matrix[J, 2] z;
}
transformed parameters {
  matrix[J, 2] b = mu + tau * z;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  to_vector(z) ~ std_normal();
  y ~ normal(b[g, 1] + b[g, 2] .* x, 1);
}
