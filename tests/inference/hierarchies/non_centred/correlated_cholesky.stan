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
  cholesky_factor_corr[2] L;
  matrix[2, J] z;
}
transformed parameters {
  matrix[J, 2] b = (rep_matrix(mu, J) + diag_pre_multiply(tau, L) * z)';
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  for (n in 1:N) {
    y[n] ~ normal(b[g[n], 1] + b[g[n], 2] * x[n], 1);
  }
}
