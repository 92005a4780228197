// Two standard normals with correlation rho. There is nothing to observe.
data {
  real<lower=-1, upper=1> rho;
}
parameters {
  real a;
  real b;
}
model {
  a ~ std_normal();
  b ~ normal(rho * a, sqrt(1 - square(rho)));
}
