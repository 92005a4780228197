"""What is within the stated limits works; what is beyond them is refused."""

import pickle

import pytest

from stanflow.errors import ProgramError
from stanflow.language import Source, parse, parse_expression, to_stan
from stanflow.language.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_NESTING, MAX_TOKENS
from stanflow.language.walk import names, substitute

SHAPES = {
    "sum": (MAX_DEPTH, lambda n: f"target += {' + '.join('a' * n)};"),
    "signed": (MAX_DEPTH, lambda n: f"target += {' + -1e-3 * '.join('a' * (n - 2))};"),
    "product": (MAX_DEPTH, lambda n: f"target += {' * '.join('a' * n)};"),
    "power": (MAX_NESTING, lambda n: f"target += {' ^ '.join('a' * n)};"),
    "calls": (MAX_NESTING, lambda n: f"target += {'exp(' * n}a{')' * n};"),
    "branches": (MAX_NESTING, lambda n: "if (a > 0) target += a; else " * n + ";"),
    "blocks": (MAX_NESTING, lambda n: "{" * n + "target += a;" + "}" * n),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_deepest_tree_can_be_printed_compared_rewritten_and_sent(shape):
    limit, body = SHAPES[shape]
    program = parse(f"model {{ {body(limit - 3)} }}")
    assert parse(to_stan(program)) == program
    assert pickle.loads(pickle.dumps(program)) in {program}
    assert names(substitute(program, {"a": parse_expression("b + 1")})) == {"b"}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_deeper_tree_is_refused_with_the_limit(shape):
    limit, body = SHAPES[shape]
    with pytest.raises(ProgramError, match=f"<code>:1:.* over {limit:,} ") as error:
        parse(f"model {{ {body(3 * limit)} }}")
    assert len(str(error.value)) < 600


@pytest.mark.parametrize("piece", ["1 + ", "(", "a = 1;"])
def test_a_vast_program_is_refused_before_it_is_parsed(piece):
    with pytest.raises(ProgramError, match=r"<code>:1:\d+: .*over"):
        Source.from_code("model { " + piece * (MAX_TOKENS // 3))


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "m.stan").write_text("1," * MAX_CHARACTERS)
    with pytest.raises(ProgramError, match="characters long"):
        Source.from_file(tmp_path / "m.stan")


def test_includes_that_multiply_are_refused(tmp_path):
    for n in range(25):
        (tmp_path / str(n)).write_text(f"#include {n + 1}\n" * 2 + " " * 500)
    (tmp_path / "25").write_text("")
    with pytest.raises(ProgramError, match="characters long"):
        Source.from_file(tmp_path / "0")
