"""Cases for what no generator reaches: solvers, operators, constraints and special arguments."""

from .frame import Case

_DECAY = """
vector decay#(real t, vector y, real rate) {
  return -rate * y;
}
"""
_OLD_DECAY = """
array[] real decay#(real t, array[] real y, array[] real rate,
                       array[] real r, array[] int i) {
  return {-rate[1] * y[1]};
}
"""
_ROOT = """
vector gap#(vector y, real to) {
  return y + y .* y .* y - to;
}
"""
_OLD_ROOT = """vector gap#(vector y, vector to, array[] real r, array[] int i) {
  return y + y .* y .* y - to;
}"""
_TIGHT = "1e-10, 1e-10, 100000"
_PART = """real part#_lpmf(array[] int some, int first, int last, vector eta) {
  return poisson_log_lupmf(some | eta[first:last]);
}"""

CALLS = {
    "csr_matrix_times_vector": "digest({}(3, 3, w[1], groups, {{1, 2, 3, 4}}, o[2]))",
    "inv_wishart_lpdf": "{}(S[1] | big[1], S[2])",
    "wishart_lpdf": "{}(S[1] | big[1], S[2])",
    "wishart_cholesky_lpdf": "{}(L | big[1], cholesky_decompose(S[1]))",
    "inv_wishart_cholesky_lpdf": "{}(L | big[1], cholesky_decompose(S[1]))",
    "lambert_wm1": "{}(-0.3 * u[1])",
    "log1m_exp": "{0}(-u[1]) + digest({0}(-o[1]))",
    "linspaced_array": "digest(to_vector({}(N, 0, 2)))",
    "linspaced_row_vector": "digest({}(N, 0, 2)')",
    "linspaced_vector": "digest({}(N, 0, 2))",
    "negative_infinity": "log_sum_exp({}(), p[1])",
    "positive_infinity": "fmin({}(), p[1])",
    "not_a_number": "is_nan({}()) + p[1]",
}


def cases():
    yield from (Case(name, f"out[1] = {call.format(name)};") for name, call in CALLS.items())
    for solver in ("ode_rk45", "ode_bdf", "ode_adams", "ode_ckrk"):
        body = f"""out[1] = {solver}_tol(decay#, w[1], 0, {{0.5, 1}}, {_TIGHT}, u[1])[2, 1];
        out[2] = 1e-3 * {solver}(decay#, w[1], 0, {{0.5, 1}}, u[1])[2, 1];"""
        yield Case(solver, body, _DECAY)
    for solver in ("integrate_ode_rk45", "integrate_ode_bdf", "integrate_ode_adams"):
        arguments = f"decay#, u[1:1], 0, {{0.5, 1.0}}, u[2:2], {{0.0}}, flags, {_TIGHT}"
        yield Case(solver, f"out[1] = {solver}({arguments})[2, 1];", _OLD_DECAY)
    for solver in ("solve_newton", "solve_powell"):
        body = f"""out[1] = {solver}_tol(gap#, [0.5]', 1e-10, 1e-8, 1000, u[1])[1];
        out[2] = 1e-3 * {solver}(gap#, [0.5]', u[1])[1];"""
        yield Case(solver, body, _ROOT)
    for solver in ("algebra_solver", "algebra_solver_newton"):
        arguments = "gap#, [0.5]', w[1, 1:1], {0.0}, flags, 1e-10, 1e-8, 1000"
        yield Case(solver, f"out[1] = {solver}({arguments})[1];", _OLD_ROOT)
    yield Case(
        "integrate_1d",
        "out[1] = integrate_1d(bell#, 0, big[1], u[1:1], {0.0}, flags);",
        """real bell#(real t, real rest, array[] real rate, array[] real r, array[] int i) {
          return exp(-rate[1] * t^2);
        }""",
    )
    for call in ("reduce_sum", "reduce_sum_static"):
        yield Case(call, f"out[1] = {call}(part#_lpmf, counts, 1, o[1]);", _PART)
    yield Case(
        "map_rect",
        "out[1:3] = map_rect(shard#, o[1], w, {{1.0}, {2.0}, {3.0}}, {{1}, {2}, {3}});",
        """vector shard#(vector all, vector own, array[] real r, array[] int i) {
          return [dot_product(all, own) * r[1] + i[1]]';
        }""",
    )
    yield Case(
        "operators",
        """
        out[1] = digest(S[1] \\ w[1]) + digest((w[2]' / S[2])') + digest(w[1] ./ o[1]);
        out[2] = digest(o[1] .^ w[1]) + digest(2 .^ w[1]) + -u[1]^2 + +u[2] + 2^(-N);
        out[3] = -7 %/% N + -7 % N + 7 / 2 + (p[1] != p[2]) + (N >= 3) + !N;
        {
          vector[3] v = o[1];
          v /= v[1];
          v -= v[2];
          v ./= w[1];
          v .*= v[3];
          out[4] = digest(v);
        }
        {
          vector[3] v = w[1];
          for (k in groups) {
            v .*= v[k];
          }
          out[5] = digest(v);
        }
        profile("timed") {
          out[6] = digest(S[1, groups, 2:][:, 1]);
        }
        print("not shown ", p[1]);
        if (N > 3) {
          fatal_error("never");
        }
        if (p[2] > 1) {
          reject("sometimes");
        }
        """,
    )
    yield Case(
        "the target",
        functions="""
        void add#_lp(real z) {
          z ~ logistic(0, 2);
          target += std_normal_lpdf(z);
        }

        real own#_lpdf(real z, real s) {
          return normal_lupdf(z | 0, s);
        }

        real own#_lcdf(real z, real s) {
          return normal_lcdf(z | 0, s);
        }

        real own#_lccdf(real z, real s) {
          return normal_lccdf(z | 0, s);
        }
        """,
        in_model="""
        add#_lp(p[1]);
        p[2] ~ own#(big[1]) T[-9, 9];
        target += o[1];
        w[1] ~ normal(u[1], 1) T[0, 1];
        counts ~ poisson(big[2]) T[1, ];
        {
          real before = target();
          target += p[3];
          target += (target() - before)^2;
        }
        """,
    )


CONSTRAINTS = """
parameters {
  real<upper=2> a;
  vector<lower=a, upper=3>[2] between;
  row_vector<offset=a, multiplier=3 - a>[2] scaled;
  array[2] matrix<lower=0>[2, 3] grid;
  ordered[3] rising;
  unit_vector[3] direction;
  sum_to_zero_vector[3] centred;
  sum_to_zero_matrix[2, 3] balanced;
  cholesky_factor_cov[3, 2] factor;
  vector[3] free;
}
transformed parameters {
  real<lower=0> made = exp(free[1]);
  vector[3] above = lower_bound_jacobian(free, a);
  vector[3] below = upper_bound_jacobian(free, a);
  vector[3] within = lower_upper_bound_jacobian(free, a, 3);
  vector[3] moved = offset_multiplier_jacobian(free, a, 3);
  ordered[3] sorted = ordered_jacobian(free);
  simplex[4] shares = simplex_jacobian(free);
  vector[3] growing = positive_ordered_jacobian(free);
  vector[4] cancelling = sum_to_zero_jacobian(free);
  matrix[3, 3] correlations = corr_matrix_jacobian(free, 3);
  matrix[3, 3] their_factor = cholesky_factor_corr_jacobian(free, 3);
  matrix[2, 2] covariances = cov_matrix_jacobian(free, 2);
}
model {
  target += a + between[2] + scaled[1] + grid[2, 1, 3] + rising[2] + direction[1] + centred[2];
  target += factor[3, 1] + factor[2, 2] + made + above[1] + below[2] + within[3] + moved[1];
  target += sorted[2] + shares[3] + balanced[2, 1] + growing[2] + cancelling[3];
  target += correlations[3, 2] + their_factor[3, 2] + covariances[2, 1];
}
"""
