// Functions that derived programs carry along when they need them. None takes a random draw as an
// argument that it reads twice, since stanli may draw it afresh each time.
functions {
  // One of the values, chosen with probabilities softmax(log_weights).
  real pick_rng(vector log_weights, vector values) {
    real u = uniform_rng(0, 1);
    real total = log_sum_exp(log_weights);
    real below = 0;
    real value = values[1];
    for (k in 2:size(values)) {
      below += exp(log_weights[k - 1] - total);
      value = u > below ? values[k] : value;
    }
    return value;
  }
  real average(vector log_weights, vector values) {
    return dot_product(exp(log_weights - log_sum_exp(log_weights)), values);
  }
  // The integer that a real holds; to_int accepts only data.
  int whole(real x) {
    int k = 0;
    while (abs(x - k) >= 0.5) {
      int jump = 1;
      if (abs(x) > 2e9) {
        reject("a simulated count overflows");
      }
      while (jump * 2.0 <= abs(x - k)) {
        jump *= 2;
      }
      k += x > k ? jump : -jump;
    }
    return k;
  }
  real ordinal(real latent, vector cuts) {
    real category = 1;
    for (k in 1:rows(cuts)) {
      category += latent > cuts[k] ? 1.0 : 0.0;
    }
    return category;
  }
  real logit_category_rng(real eta, vector cuts) {
    real latent = logistic_rng(eta, 1);
    return ordinal(latent, cuts);
  }
  real probit_category_rng(real eta, vector cuts) {
    real latent = normal_rng(eta, 1);
    return ordinal(latent, cuts);
  }
  vector standard_normals_rng(int K) {
    vector[K] z;
    for (k in 1:K) {
      z[k] = std_normal_rng();
    }
    return z;
  }
  vector direction_rng(int K) {
    vector[K] z = standard_normals_rng(K);
    return z / sqrt(dot_self(z));
  }
  // Multinomial counts, as one binomial after another.
  vector tally_rng(vector p, int trials) {
    vector[rows(p)] counts;
    int left = trials;
    for (k in 1:rows(p)) {
      real rest = sum(p[k:]);
      int drawn = binomial_rng(left, rest > 0 ? fmin(1, p[k] / rest) : 0);
      counts[k] = drawn;
      left -= drawn;
    }
    return counts;
  }
  vector dirichlet_tally_rng(vector a, int trials) {
    vector[rows(a)] p = dirichlet_rng(a);
    return tally_rng(p, trials);
  }
  // Successes among n draws without replacement from a successes and b failures.
  real urn_rng(int n, int a, int b) {
    real successes = 0;
    for (i in 1:n) {
      successes += uniform_rng(0, a + b - i + 1) < a - successes ? 1.0 : 0.0;
    }
    return successes;
  }
  // The von Mises distribution on (mu - pi, mu + pi), by rejection from a normal, whose log
  // density bounds kappa * (cos(x) - 1) there, or from a uniform where kappa is small.
  real circular_rng(real mu, real kappa) {
    real x = 0;
    real accepted = 0;
    while (accepted < 1) {
      real precision = kappa > 1 ? 4 * kappa / square(pi()) : 0;
      real wide = uniform_rng(-pi(), pi());
      real narrow = std_normal_rng();
      real u = uniform_rng(0, 1);
      x = kappa > 1 ? narrow / sqrt(precision) : wide;
      if (abs(x) < pi() && log(u) < kappa * (cos(x) - 1) + precision * square(x) / 2) {
        accepted = 1;
      }
    }
    return mu + x;
  }
  // A Cholesky factor of an LKJ correlation matrix, from its partial correlations
  // (Lewandowski, Kurowicka and Joe 2009).
  matrix correlation_factor_rng(int K, real eta) {
    matrix[K, K] L = rep_matrix(0, K, K);
    for (i in 1:K) {
      real left = 1;
      for (j in 1:(i - 1)) {
        real shape = eta + (K - 1 - j) / 2.0;
        real partial = 2 * beta_rng(shape, shape) - 1;
        L[i, j] = partial * sqrt(left);
        left *= 1 - square(partial);
      }
      L[i, i] = sqrt(left);
    }
    return L;
  }
  matrix correlation_rng(int K, real eta) {
    matrix[K, K] L = correlation_factor_rng(K, eta);
    matrix[K, K] R = multiply_lower_tri_self_transpose(L);
    for (k in 1:K) {
      R[k, k] = 1;
    }
    return R;
  }
  // A Cholesky factor of a Wishart matrix with unit scale (Bartlett's decomposition).
  matrix bartlett_rng(int K, real nu) {
    matrix[K, K] A = rep_matrix(0, K, K);
    for (i in 1:K) {
      for (j in 1:(i - 1)) {
        A[i, j] = std_normal_rng();
      }
      A[i, i] = sqrt(chi_square_rng(nu - i + 1));
    }
    return A;
  }
  matrix inverse_wishart_rng(real nu, matrix L) {
    matrix[rows(L), rows(L)] A = bartlett_rng(rows(L), nu);
    return crossprod(mdivide_left_tri_low(A, L'));
  }
  matrix precision_of(matrix L) {
    return crossprod(mdivide_left_tri_low(L, diag_matrix(rep_vector(1, rows(L)))));
  }
  // The log density of each element given all the others, from the residuals and the precision.
  vector normal_conditionals(vector r, matrix P) {
    vector[rows(r)] d = diagonal(P);
    return (log(d) - log(2 * pi()) - square(P * r) ./ d) / 2;
  }
  vector student_conditionals(vector r, matrix P, real nu) {
    vector[rows(r)] d = diagonal(P);
    vector[rows(r)] own = square(P * r) ./ d;
    vector[rows(r)] others = nu + dot_product(r, P * r) - own;
    real half = (nu + rows(r)) / 2;
    return lgamma(half) - lgamma(half - 0.5) - log(pi() * others ./ d) / 2
           - half * log1p(own ./ others);
  }
  matrix gp_rows_rng(matrix L, vector precisions) {
    matrix[rows(precisions), rows(L)] y;
    for (k in 1:rows(precisions)) {
      y[k] = (L * standard_normals_rng(rows(L)))' / sqrt(precisions[k]);
    }
    return y;
  }
}
