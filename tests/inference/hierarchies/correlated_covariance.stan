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
  matrix[J, 2] b;
}
model {
  mu ~ normal(0, 2);
  tau ~ normal(0, 1);
  Om ~ lkj_corr(2);
  for (j in 1:J) {
    b[j] ~ multi_normal(mu, quad_form_diag(Om, tau));
  }
  y ~ normal(b[g, 1] + b[g, 2] .* x, 1);
}
