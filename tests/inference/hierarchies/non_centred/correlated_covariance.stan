data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] x;
  vector[N] y;
}
parameters {
  vector[2] mu;
  vector<lower=0>[2] tau;
  corr_matrix[2] Om;
  matrix[2, J] z;
}
transformed parameters {
  matrix[2, 2] L = cholesky_decompose(Om);
  matrix[J, 2] b = (rep_matrix(mu, J) + diag_pre_multiply(tau, L) * z)';
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  Om ~ lkj_corr(2);
  to_vector(z) ~ std_normal();
  y ~ normal(b[g, 1] + b[g, 2] .* x, 1);
}
