// Every construct of the language, written carelessly on purpose.
functions {
  real twice(real x);
  real twice(real x) { return 2*x; }
  void check(data array[,] real x, tuple(real, array[] int) t) { if (size(x) == 0) return; }
  tuple(real, vector) both(vector v) { return (sum(v), v); }
  real own_lpdf(real y, real mu) { return normal_lupdf(y | mu, 1); }
  real own_lcdf(real y, real mu) { return normal_lcdf(y|mu, 1); }
  real own_lccdf(real y, real mu) { return normal_lccdf(y|mu, 1); }
  real shift_jacobian(real x) { jacobian += x; return exp(x); }
  void add_lp(real x) { target += -x^2 / 2 + 0 * target(); }
}
data {
  int<lower=0> N, T; ;
  array[N, T] real<upper=(N > 1 ? 1 : 2), lower=-1> y;
  tuple(int<lower=0>, array[2] tuple(real, vector[N])) nested;
  tuple(real,) alone;
  complex_matrix[2, 2] cm; complex_vector[2] cv; complex_row_vector[2] cr;
  real integer, format, iffy, array_of, real_data, returns, breaks, data_in, model1, in_, target_sd;
}
transformed data {
  int big = 1_000, half = big %/% 2 % 7;
  real small = .5e-3 + 1. + 1.E3 + 007;
  complex z = 1 + 2.5i - .5i;
  row_vector[0] none = [];
  matrix[2, 2] m = [[1, 2], [3, 4]]';
  vector[2] v = m \ m[, 1] .^ 2 ./ m[1, :]' .* (m')[:2, 2];
  real total; vector[2] copy;
  (total, copy) = both(v);
  total += nested.2[1].2[1] + alone.1 + (total,).1 + {1, 2}[1] + ((1, 2), 3).1.2;
  total -= 1; total *= 2; total /= 2; v .*= copy; v ./= copy[];
  /* a comment with "a quote,
     and #include nothing.stan */
  while (1) { if (!(N<-1) || N >= 2 && T != 3) break; else if (N <= 0) continue; }
  for (element in v[1:]) print("// not a comment; #include x ", element);
  if (N < 0) if (T < 0) reject("no: ", N); else fatal_error("never");
}
parameters {
  real mu; real<multiplier=2, offset=mu> theta;
  row_vector<lower=0>[2] r; matrix<offset=1>[2, 2] a;
  simplex[3] s; unit_vector[3] u; ordered[3] o; positive_ordered[3] p;
  sum_to_zero_vector[3] zv; sum_to_zero_matrix[2, 3] zm;
  corr_matrix[2] R; cov_matrix[2] S; cholesky_factor_corr[2] L; cholesky_factor_cov[3, 2] C;
  row_stochastic_matrix[2, 3] rs; column_stochastic_matrix[2, 3] cs;
}
transformed parameters { real shifted = shift_jacobian(mu); jacobian += 0; }
model {
  profile("priors") { mu ~ own(0) T[0,]; theta ~ std_normal() T[, T]; }
  { real local = std_normal_lpdf(mu |); target += local; }
  for (n in 1:N) for (t in N - 1 : T + 1) y[n][t] ~ normal(mu + theta * integer + theta * format + theta * iffy + theta * array_of, exp(theta)) T[-1, 1];
  {mu, theta} ~ normal(0, 1);
  add_lp(mu);
}
generated quantities { array[2] int k = {N > 0 ? 1 : T > 0 ? 2 : 3, -(-N)}; }
