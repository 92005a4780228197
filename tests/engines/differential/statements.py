"""Random statements: loops, branches, jumps, indexing, aliasing and the user's functions."""

import random

from .frame import Case

_START = """real drawn = 0; real a = p[1]; real b = 0.5; int i = 1; int j = 0;
vector[3] v = w[1]; array[3] int n = {1, 0, 2}; matrix[3, 3] M = rep_matrix(0.25, 3, 3);
array[3] vector[3] A = w;"""
_END = """out[1] = a; out[2] = b; out[3] = i; out[4] = j; out[5] = digest(v);
out[6] = n[1] + 10 * n[2] + 100 * n[3]; out[7] = digest(to_vector(M));
out[7] += digest(A[1] - 2 * A[3]); out[8] = drawn;"""
_SHARED = "p, u, w, x, N, flags, groups, counts"
_RECURSIVE = "real nested#(real z, int k) { return k <= 0 ? z : sin(z) + nested#(z / 2, k - 1); }"


class _Writer:
    """`counters` are the loop variables in scope, each between 1 and 3."""

    def __init__(self, seed):
        self.choose, self.functions, self.serial = random.Random(seed), {}, 0
        self.random = self.choose.random() < 0.4
        self.counters, self.loops, self.in_function = [], 0, False

    def pick(self, *forms):
        """One of the forms, with each `{kind}` in it written afresh."""
        return self.choose.choice(forms).format_map(self)

    def __getitem__(self, kind):
        return getattr(self, kind)()

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def index(self):
        fixed = ("1", "2", "3", "N", "groups[2]", *self.counters * 3)
        return self.pick(*fixed, *[f"groups[{c}]" for c in self.counters], "1 + abs(i) % 3")

    def integer(self):
        plain = ("i", "j", "1", "2", "N", "n[{index}]", "counts[{index}]", *self.counters)
        return self.pick(
            *plain * 2, "({integer} - {integer})", "(({integer} - 4) %/% 2)",
            "(({integer} - 4) % 3)",
            "({test})", "max({integer}, 1)", "sum(n)", "({test} ? {integer} : 2)",
        )  # fmt: skip

    def real(self):
        plain = ("a", "b", "0.3", "p[{index}]", "x[{index}]", "v[{index}]", "M[{index}, {index}]")
        return self.pick(
            *plain * 3, "({real} + {real})", "({real} - {integer})", "({real} * {real})",
            "({real} / (1 + square({real})))", "tanh({real})", "({test} ? {real} : {real})",
            "sum(v[1:{index}])", "mean(v[groups])", "fmax({real}, 0.1)", "(M[{index}] * v)",
            "(-{real})", "u[{index}]^2", "{call}", "{call}",
        )  # fmt: skip

    def test(self):
        return self.pick(
            *("{real} > {real}", "{integer} <= {integer}", "flags[{index}] == 1") * 2,
            "p[{index}] < 0", "({test}) && ({test})", "({test}) || ({test})", "!({test})",
        )  # fmt: skip

    def call(self):
        if self.in_function:
            return "a"
        if self.choose.random() < 0.15:
            self.functions["nested"] = _RECURSIVE
            return self.pick("nested#({real}, {index})")
        return f"{self.function('')}({self.real()}, {self.integer()}, {_SHARED})"

    def function(self, suffix):
        outer = self.counters, self.loops, self.random
        self.counters, self.loops, self.random, self.in_function = [], 0, bool(suffix), True
        name, body = f"{self.fresh('f')}_#{suffix}", self.block(2, depth=2)
        self.counters, self.loops, self.random, self.in_function = *outer, False
        self.functions[name] = f"""real {name}(real z, int k, vector p, array[] real u,
  array[] vector w, vector x, int N, array[] int flags, array[] int groups, array[] int counts) {{
{_START} a = z; i = k;
{body}
return drawn + a + b * z + i + j + v[1] + v[3] + n[2] + M[1, 2] + A[2, 2];\n}}"""
        return name

    def assignment(self):
        return self.pick(
            "a = {real};", "b += {real};", "b = a;", "a *= tanh({real});", "i = {integer};",
            "j += {integer};", "i += 1;", "v[{index}] = {real};", "v[{index}] += {real};",
            "n[{index}] = {integer};", "n[{index}] += 1;", "M[{index}, {index}] = {real};",
            "v = v[groups];", "v[2:3] = v[1:2];", "v[groups] = v * {real};", "v = M * v;",
            "A[{index}] = v;", "v = A[{index}];", "A[{index}, {index}] = {real};",
            "v[2:3] *= a;", "v[1:2] = v[1:2] + x[2:3];", "M[:, {index}] = M[:, {index}] + v;",
            "M[:, {index}] = M[{index}]';", "M[{index}] = v';", "M[:, {index}] += v;", "M = M';",
            "v .*= w[2] - {real};",
            "{{ real kept = a; a = b; b = kept; }}", "n = n[groups];",
            "{{ vector[3] before = v; v[{index}] = {real}; b += before[{index}]; }}",
        )  # fmt: skip

    def draw(self):
        """Every draw is kept in `drawn`: stanli may skip an unused one, and so shift the rest."""
        forms = [
            "a = normal_rng(tanh({real}), 1); drawn += a;", "drawn += uniform_rng(0, 1);",
            "i = poisson_rng(2); drawn += i;", "v[2] = exponential_rng(1); drawn += v[2];",
            "n[2] = categorical_rng(w[1]); drawn += n[2];", "drawn += v[categorical_rng(w[2])];",
            "v = to_vector(normal_rng(tanh(v), 1)); drawn += sum(v);",
            "if (bernoulli_rng(0.5)) {{ {assignment} drawn += 1; }}",
        ]  # fmt: skip
        if self.in_function or self.choose.random() < 0.7:
            return self.pick(*forms)
        first = self.pick("{real}", "{real}", "normal_rng(0, 1)", "digest(dirichlet_rng(o[1]))")
        return f"drawn += {self.function('_rng')}({first}, 1, {_SHARED});"

    def block(self, most, depth):
        return "\n".join(self.statement(depth) for _ in range(self.choose.randint(1, most)))

    def statement(self, depth):
        kinds = ["assignment"] * 4 + ["draw"] * 3 * self.random + ["jump"] * bool(self.loops)
        loops = [
            "for",
            "for",
            "each",
            *["while"] * (self.in_function or self.choose.random() < 0.5),
        ]
        kinds += ["branch", "branch", *loops] * bool(depth)
        kinds += ["return"] * self.in_function + ["reject"] * (self.choose.random() < 0.1)
        match self.choose.choice(kinds):
            case "branch":
                otherwise = f" else {{\n{self.block(1, depth - 1)}\n}}" * self.choose.randint(0, 1)
                return f"if ({self.test()}) {{\n{self.block(2, depth - 1)}\n}}{otherwise}"
            case "for" | "each" | "while" as kind:
                return self.loop(kind, depth - 1)
            case "jump":
                return self.pick("if ({test}) break;", "if ({test}) continue;")
            case "return":
                return self.pick("if ({test}) return drawn + {real};")
            case "reject":
                return self.pick('if (p[{index}] > 0.9) reject("no");')
            case kind:
                return self[kind]

    def loop(self, kind, depth):
        name, before = self.fresh("c"), ""
        if kind == "while":
            step = self.pick(
                "0.4",
                "0.3 + u[{index}]",
                "0.3 + abs({real})",
                *["uniform_rng(0.3, 1)"] * self.random,
            )
            before = f"int {name} = 0; real {name}_sum = 0; "
            test = self.pick(
                f"{name}_sum < 1 && {name} < 3",
                f"{name} < 3",
                f"{name} < groups[{{index}}]",
                f"{name} < 3 && ({{test}})",
            )
            head = f"while ({test}) {{ {name} += 1; {name}_sum += {step};"
            head += f" j += {name}; drawn += {name}_sum;"
        else:
            over = self.pick("1:N", "1:N", "1:{index}", "{index}:3") if kind == "for" else "groups"
            head = f"for ({name} in {over}) {{"
        self.counters, self.loops = [*self.counters, name], self.loops + 1
        body = self.block(2, depth)
        self.counters, self.loops = self.counters[:-1], self.loops - 1
        return f"{{ {before}{head}\n{body}\n}} }}"


def case(seed):
    writer = _Writer(seed)
    text = f"{{ {_START}\n{writer.block(3, depth=2)}\n{_END} }}"
    functions = "\n".join(writer.functions.values())
    if writer.random:
        return Case(f"seed {seed}", functions=functions, in_generated=text)
    return Case(f"seed {seed}", text, functions)
