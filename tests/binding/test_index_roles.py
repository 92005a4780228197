"""Whether a program's groups are exchangeable, ordered, or also numbers."""

import pytest

from stanflow import library
from stanflow.binding.data_block.declarations import indexes
from stanflow.binding.indexes.roles import index_use, row_use
from stanflow.binding.indexes.traits import Role
from stanflow.language import parse

LIKELIHOOD = "y ~ normal(a[g], 1);"


def role(model="", *, setup="", parameters="vector[J] a;", then="", functions="", generated=""):
    program = parse(f"""
    functions {{
      {functions}
    }}
    data {{
      int N;
      int J;
      array[N] int<lower=1, upper=J> g, h;
      vector[N] y;
      matrix[J, J] D;
    }}
    transformed data {{
      {setup}
    }}
    parameters {{
      real b;
      {parameters}
    }}
    transformed parameters {{
      {then}
    }}
    model {{
      {model}
      {LIKELIHOOD}
    }}
    generated quantities {{
      {generated}
    }}
    """)
    return index_use(program, "g").role


def from_raw(then, size="J - 1"):
    return {
        "parameters": f"vector[{size}] z;",
        "then": f"""
        vector[J] a;
        {then}
        """,
    }


COVARIANCE = """
matrix covariance(matrix x, real b) {
  int n = dims(x)[1];
  matrix[n, n] K;
  for (i in 1:(n - 1)) {
    K[i, i] = 1;
    for (j in (i + 1):n) {
      K[i, j] = exp(-b * x[i, j]);
      K[j, i] = K[i, j];
    }
  }
  K[n, n] = 1;
  return K;
}
"""

EXCHANGEABLE = {
    "a while loop": {"model": "int j = 1; while (j <= J) { a[j] ~ normal(0, b); j += 1; }"},
    "ranks after the fit": {"generated": "vector[J] ranked = sort_asc(a);"},
    "vectorised": {"model": "a ~ normal(0, b);"},
    "loops": {
        "model": """
        for (j in 1:J) {
          a[j] ~ normal(0, 1);
        }
        for (n in 2:N) {
          y[n] ~ normal(a[g[n]] + y[n - 1], 1);
        }
        """
    },
    "a local copy": {
        "model": """
        for (n in 1:N) {
          int j = g[n];
          y[n] ~ normal(a[j] * b, 1);
        }
        """
    },
    "counts": {
        "setup": """
        array[J] int c = rep_array(0, J);
        for (n in 1:N) {
          c[g[n]] += 1;
        }
        """
    },
    "a sum": {
        "model": """
        real total = 0;
        for (j in 1:J) {
          total += a[j];
        }
        total ~ normal(0, 0.001 * J);
        """
    },
    "scratch": {
        "model": """
        real m;
        for (j in 1:J) {
          m = b * D[j, j];
          a[j] ~ normal(m, 1);
        }
        """
    },
    "membership": {
        "model": """
        for (j in 1:J) {
          for (n in 1:N) {
            if (g[n] == j) {
              y[n] ~ normal(a[j], 1);
            }
          }
        }
        """
    },
    "pairs": {
        "model": """
        y ~ normal(a[g] - a[h], 1);
        target += -dot_self(a[g] - a[h]);
        """
    },
    "a reference": from_raw("a = append_row(0, z);"),
    "a reference by slice": from_raw("""
    a[1] = 0;
    a[2:J] = z;
    """),
    "a reference by loop": from_raw("""
    a[1] = 0;
    for (j in 2:J) {
      a[j] = z[j - 1];
    }
    """),
    "a sum to zero": from_raw("""
    a[1:(J - 1)] = z;
    a[J] = -sum(a[1:(J - 1)]);
    """),
    "a prior on the rest": {
        "model": """
        a[1] ~ normal(0, 0.01);
        a[2:] ~ normal(0, b);
        """
    },
    "a covariance": {
        "functions": COVARIANCE,
        "model": "a ~ multi_normal(rep_vector(0, J), covariance(D, b));",
    },
    "a category": {
        "model": """
        for (n in 1:N) {
          g[n] ~ categorical_logit(a);
        }
        target += categorical_lupmf(h | softmax(a));
        """
    },
    "contrasts": {
        "generated": """
        real d = a[2] - a[1];
        vector[J * J] all;
        int k = 0;
        for (i in 1:J) {
          for (j in (i + 1):J) {
            k += 1;
            all[k] = a[i] - a[j];
          }
        }
        """
    },
    "ranks": {
        "generated": """
        array[J] int r;
        for (j in 1:J) {
          r[j] = rank(a, j) + 1;
        }
        """
    },
    "a check": {
        "setup": """
        for (n in 1:N) {
          if (g[n] < 1 || g[n] > J) {
            reject("bad", g[n]);
          }
        }
        """
    },
    "a function": {
        "functions": """
        real at(vector v, int k) {
          return v[k];
        }
        """,
        "model": "for (n in 1:N) y[n] ~ normal(at(a, g[n]), 1);",
    },
    "threads": {
        "functions": """
        real part(array[] int s, int i, int j, vector a, vector y) {
          return normal_lpdf(y[i:j] | a[s], 1);
        }
        """,
        "model": "target += reduce_sum(part, g, 1, a, y);",
    },
    "a reference, written ahead": from_raw("""
    a[1] = 0;
    for (j in 1:(J - 1)) {
      a[j + 1] = z[j];
    }
    """),
    "a prior on the tail": {"model": "tail(a, J - 1) ~ normal(0, 1);"},
    "differences from the first": {"generated": "vector[J - 1] d = a[2:J] - a[1];"},
    "the best": {
        "generated": """
        real top = a[1];
        int best = 1;
        for (j in 2:J) {
          if (a[j] > top) {
            top = a[j];
            best = j;
          }
        }
        """
    },
    "a sum along rows": {"model": "y ~ normal(cumulative_sum(a[g]) + mean(a), 1);"},
    "a reported difference": {"then": "real d = a[2] - a[1];"},
    "a prior for each": {"model": "a[1] ~ normal(0, 1); a[2] ~ normal(5, 1);"},
    "a list": {"parameters": "real c;", "then": "vector[J] a = [b, c]';"},
    "correlated effects": {
        "parameters": "matrix[2, J] z; vector[2] s; cholesky_factor_corr[2] L;",
        "then": "matrix[J, 2] u = (diag_pre_multiply(s, L) * z)'; vector[J] a = col(u, 1);",
        "model": "to_vector(z) ~ std_normal();",
    },
    "a Cholesky factor": {
        "setup": "matrix[J, J] L = cholesky_decompose(add_diag(D, 1));",
        "model": "target += -dot_self(mdivide_left_tri_low(b * L, a));",
    },
    "a flat table": {
        "parameters": "vector[J] a; vector[J * 4] v;",
        "model": """
        matrix[4, J] m = to_matrix(v, 4, J);
        for (n in 1:N) for (k in 1:4) y[n] ~ normal(v[(g[n] - 1) * 4 + k] + m[k, g[n]], 1);
        """,
    },
    "a tuple": {
        "functions": "tuple(vector, real) both(vector v) { return (exp(v), sum(v)); }",
        "model": "tuple(vector[J], real) p = both(a); a ~ normal(p.1, p.2);",
    },
}

ORDERED = {
    "a reshaping": {"model": "to_matrix(a, 2, 3)[1] ~ normal(0, b);"},
    "padded differences": {"model": "append_row(0, a) - append_row(a, 0) ~ normal(0, 1);"},
    "a triangular solve": {"model": "mdivide_left_tri_low(D, a) ~ normal(0, 1);"},
    "a walk written out": {"model": "a[2] ~ normal(a[1], b);"},
    "a named step": {"then": "real d = a[2] - a[1];", "model": "d ~ normal(0, b);"},
    "a function that is not known": {"model": "target += next_years_function(a);"},
    "a lower triangle": {
        "model": """
        vector[J] m = rep_vector(0, J);
        for (i in 1:J) for (j in 1:i) m[i] += D[i, j] * a[j];
        """
    },
    "a walk of another size": {
        "setup": "int M = 40;",
        "parameters": "vector[J] a; vector[M] w;",
        "model": "w[2:] ~ normal(w[:(M - 1)], 1); y ~ normal(w[g], 1);",
    },
    "a walk in a tuple": {
        "model": "tuple(vector[J], real) p = (a, b); target += cumulative_sum(p.1);"
    },
    "a walk up to another size": {"model": "for (s in 1:N) a[s + 1] ~ normal(a[s], 1);"},
    "a trend in a while loop": {
        "model": "int s = 1; while (s <= J) { a[s] ~ normal(b * s, 1); s += 1; }"
    },
    "a walk in a while loop": {
        "model": """
        int s = 1;
        real last = 0;
        while (s <= J) {
          a[s] ~ normal(last, 1);
          last = a[s];
          s += 1;
        }
        """
    },
    "sorted effects": {"parameters": "vector[J] z;", "then": "vector[J] a = sort_asc(z);"},
    "thresholds in a function": {
        "functions": "real between(int k, vector c) { return Phi(c[k]) - Phi(c[k - 1]); }",
        "parameters": "vector[J] a; vector[J - 1] c;",
        "model": "for (n in 1:N) target += log(between(h[n], c));",
    },
    "a walk": {"model": "for (s in 2:J) a[s] ~ normal(a[s - 1], 1);"},
    "a walk forward": {"model": "for (s in 1:(J - 1)) a[s + 1] ~ normal(a[s], 1);"},
    "a walk by slices": {"model": "a[2:J] ~ normal(a[1:(J - 1)], 1);"},
    "differences": {"model": "target += normal_lpdf(a[2:] - a[:(J - 1)] | 0, 1);"},
    "head and tail": {"model": "tail(a, J - 1) ~ normal(head(a, J - 1), 1);"},
    "a padded lag": {"model": "a ~ normal(append_row(0, a[1:(J - 1)]), 1);"},
    "a named lag": {
        "model": """
        for (s in 2:J) {
          int before = s - 1;
          a[s] ~ normal(a[before], 1);
        }
        """
    },
    "a while": {
        "model": """
        int s = 2;
        while (s <= J) {
          a[s] ~ normal(a[s - 1], 1);
          s += 1;
        }
        """
    },
    "a cumulative sum": from_raw("a = b * cumulative_sum(z);", "J"),
    "increments": from_raw("a = append_row(0, cumulative_sum(b * z));"),
    "a size of its own": {
        "setup": "int M = J - 1;",
        **from_raw("a = append_row(0, cumulative_sum(z));", "M"),
    },
    "a running state": from_raw(
        """
        real m = 0;
        for (s in 1:J) {
          m = b * m + z[s];
          a[s] = m;
        }
        """,
        "J",
    ),
    "a last state": {
        "model": """
        real last = 0;
        for (s in 1:J) {
          a[s] ~ normal(last, 1);
          last = a[s];
        }
        """
    },
    "a state in a foreach": {
        "model": """
        real last = 0;
        for (x in a) {
          x ~ normal(last, 1);
          last = x;
        }
        """
    },
    "a sum so far": from_raw("for (s in 1:J) a[s] = sum(z[1:s]);", "J"),
    "a sum so far by loop": from_raw(
        """
        for (s in 1:J) {
          a[s] = 0;
          for (r in 1:s) {
            a[s] += z[r];
          }
        }
        """,
        "J",
    ),
    "a moving average": from_raw("for (s in 1:J) a[s] = z[s + 1] + b * z[s];", "J + 1"),
    "a trend": {"model": "for (s in 1:J) a[s] ~ normal(b * s, 1);"},
    "a grid": {"setup": "vector[J] x = linspaced_vector(J, 0, 1);"},
    "a grid by loop": {
        "setup": """
        array[J] real x;
        for (s in 1:J) {
          x[s] = s;
        }
        """
    },
    "distances": {
        "setup": """
        matrix[J, J] K;
        for (i in 1:J) {
          for (j in 1:J) {
            K[i, j] = 0.5 ^ abs(i - j);
          }
        }
        """
    },
    "a change": {"model": "for (s in 1:J) a[s] ~ normal(s > 5 ? b : 0, 1);"},
    "the row before": {
        "model": """
        for (n in 1:N) {
          if (g[n] > 1) {
            y[n] ~ normal(a[g[n] - 1], 1);
          }
        }
        """
    },
    "an ordered vector": {"parameters": "ordered[J] a;"},
    "a density of one's own": {
        "functions": """
        real walk_lpdf(vector v) {
          real t = 0;
          for (i in 2:rows(v)) {
            t += -square(v[i] - v[i - 1]);
          }
          return t;
        }
        """,
        "model": "a ~ walk();",
    },
    "a column": {
        "parameters": """
        vector[J] a;
        matrix[2, J] m;
        """,
        "model": "for (k in 1:2) m[k, 2:] ~ normal(m[k, :(J - 1)], 1);",
    },
    "a state in a vector": from_raw(
        """
        vector[2] u = [1, 0]';
        for (s in 1:J) {
          u[1] += u[2] + z[s];
          a[s] = u[1];
        }
        """,
        "J",
    ),
    "a walk, written ahead": from_raw("""
    a[1] = 0;
    for (s in 1:(J - 1)) {
      a[s + 1] = a[s] + z[s];
    }
    """),
    "a walk with a padded start": {
        **from_raw("a = append_row(b, z);"),
        "model": "for (s in 1:(J - 1)) z[s] ~ normal(a[s], 1);",
    },
    "survival": {
        "model": """
        matrix[N, J] p;
        for (n in 1:N) {
          for (s in 1:g[n]) {
            target += bernoulli_lpmf(s == g[n] | p[n, s]);
          }
        }
        """
    },
    "differences afterwards": {"generated": "vector[J - 1] d = a[2:J] - a[1:(J - 1)];"},
    "a lag that is used afterwards": {
        "then": "vector[J - 1] before = a[:(J - 1)];",
        "generated": "vector[J - 1] d = a[2:] - before;",
    },
    "a first passage": {
        "generated": """
        real total = 0;
        int first = 0;
        for (s in 1:J) {
          if (total < 9) {
            first = s;
          }
          total += a[s];
        }
        """
    },
    "changes afterwards": {
        "generated": """
        vector[J - 1] d;
        for (s in 2:J) {
          d[s - 1] = a[s] - a[s - 1];
        }
        """
    },
    "ranks": {
        "parameters": """
        vector[J] a;
        vector[J - 1] c;
        """,
        "model": "g ~ ordered_probit(y, c);",
    },
}

NUMBERS = {
    "a trend": {"model": "for (n in 1:N) y[n] ~ normal(b * g[n], 1);"},
    "a vector": {"setup": "vector[N] x = to_vector(g);"},
    "a copy": {
        "setup": """
        array[N] real x;
        for (n in 1:N) {
          x[n] = g[n];
        }
        """
    },
    "a threshold": {"model": "for (n in 1:N) y[n] ~ normal(g[n] >= 5 ? b : 0, 1);"},
    "a season": {
        "parameters": """
        vector[J] a;
        vector[4] q;
        """,
        "model": "for (n in 1:N) y[n] ~ normal(q[g[n] % 4 + 1], 1);",
    },
    "a count": {"model": "g ~ binomial(J, b);"},
    "an argument": {
        "functions": """
        real f(real x) {
          return x;
        }
        """,
        "model": "y[1] ~ normal(f(g[1]), 1);",
    },
    "a recursion": {
        "functions": """
        real up_to(vector v, int k) {
          return k == 0 ? 0 : v[k] + up_to(v, k - 1);
        }
        """,
        "model": "for (n in 1:N) y[n] ~ normal(up_to(a, g[n]), 1);",
    },
    "the other index": {"model": "y ~ normal(log(h), 1);"},
}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        pytest.param(parts, expected, id=f"{expected.name}: {name}")
        for expected, programs in zip(Role, (EXCHANGEABLE, ORDERED, NUMBERS), strict=True)
        for name, parts in programs.items()
    ],
)
def test_the_role_follows_from_the_program(parts, expected):
    assert role(**parts) == expected


def rows_role(model, functions=""):
    program = parse(f"""
    functions {{ {functions} }}
    data {{ int N; int M; vector[N] y, x; array[N] int g; }}
    parameters {{ real b; vector[M] u; }}
    model {{ int k = 0; real m = 0; vector[M] q = u; {model} }}
    """)
    return row_use(program, "N").role


@pytest.mark.parametrize(
    "body",
    [
        "k += 1; y[n] ~ normal(b * k, 1);",
        "if (k > 0) y[n] ~ normal(y[k], 1); k = n;",
        "if (x[n] > 0) m = x[n]; y[n] ~ normal(m, 1);",
        "m = b * m + y[n];",
        "m *= b; m += y[n];",
        "y[n] ~ normal(q[g[n]], 1); q[g[n]] += b * y[n];",
        "q[1] = y[n]; y[n] ~ normal(q[2], 1); q[2] = q[1];",
        "if (x[n] > 0) break; y[n] ~ normal(b, 1);",
        "k += 1; y[n] ~ normal(u[k], 1); u[2:] ~ normal(u[:(M - 1)], 1);",
        "y[n] ~ normal(y[N - 1], 1);",
    ],
)
def test_rows_are_in_order_if_a_loop_carries_a_value(body):
    assert rows_role(f"for (n in 1:N) {{ {body} }}") != Role.EXCHANGEABLE


@pytest.mark.parametrize(
    "body",
    [
        "k += y[n] == 0; m = m + x[n] - b;",
        "m = log_sum_exp(m, b * x[n]);",
        "if (x[n] > 0) m = x[n]; else m = b; y[n] ~ normal(m, 1);",
        "for (i in 1:M) q[i] = u[i] * x[n]; target += log_sum_exp(q);",
        "q[1] = b; q[2] = x[n]; q[1] += y[n]; target += log_sum_exp(q);",
        "q[g[n]] += y[n];",
        "if (x[n] > 0) { k += 1; q[k] = y[n]; u[k] ~ normal(q[k], 1); }",
        "if (x[n] > 0) continue; y[n] ~ normal(b, 1);",
    ],
)
def test_rows_may_add_to_totals_and_share_scratch_space(body):
    assert rows_role(f"for (n in 1:N) {{ {body} }} target += k * b + m;") == Role.EXCHANGEABLE


def test_rows_may_be_summed_in_slices():
    partial = """
    real part(array[] int s, int start, int end, vector x) {
      real t = 0;
      for (i in 1:(end - start + 1)) t += poisson_log_lpmf(s[i] | x[i + start - 1]);
      return t + normal_lpdf(x[start:end] | 0, 1);
    }
    """
    assert rows_role("target += reduce_sum(part, g, 1, x);", partial) == Role.EXCHANGEABLE


def test_a_literal_size_is_followed_too():
    code = """
    data {
      array[9] int g;
    }
    parameters {
      vector[12] a;
    }
    model {
      target += a[g];
      %s
    }
    """
    walk = "for (m in 2:12) a[m] ~ normal(a[m - 1], 1);"
    assert index_use(parse(code % walk), "g").role == Role.ORDERED
    assert index_use(parse(code % "a ~ normal(12, 1);"), "g").role == Role.EXCHANGEABLE


@pytest.mark.parametrize(
    ("rest", "expected"), [("z", Role.EXCHANGEABLE), ("cumulative_sum(z)", Role.ORDERED)]
)
def test_a_literal_size_may_have_a_reference(rest, expected):
    program = parse(f"""
    data {{ array[9] int g; }}
    parameters {{ vector[6] z; }}
    model {{ vector[7] a = append_row(0, {rest}); target += a[g]; }}
    """)
    assert index_use(program, "g").role == expected


def test_the_librarys_groups_are_exchangeable():
    programs = [parse(library.path(name).read_text()) for name in library.names()]
    groups = [(p, name) for p in programs for name in indexes(p) if name != "y"]
    assert {index_use(p, name).role for p, name in groups} == {Role.EXCHANGEABLE}


def test_the_librarys_rows_may_lie_in_any_order_unless_they_are_a_series():
    roles = {n: row_use(parse(library.path(n).read_text()), "N").role for n in library.names()}
    assert roles.pop("autoregression") == Role.ORDERED
    assert set(roles.values()) == {Role.EXCHANGEABLE}


def test_a_long_sum_is_read():
    assert (
        role(f"""
        target += {" + ".join(["a[g[1]]"] * 900)};
        """)
        == Role.EXCHANGEABLE
    )
