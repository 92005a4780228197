"""The parser and the printer, with stanc as the judge of what a text means."""

import random
import re
from pathlib import Path

import pytest
import stanli
from hypothesis import given, settings
from hypothesis import strategies as st

from stanflow.errors import ProgramError
from stanflow.language import Source, parse, parse_expression, parse_statements, to_stan
from stanflow.language import tree as t
from stanflow.language.walk import find, walk

HERE = Path(__file__).parent
EVERYTHING = (HERE / "everything.stan").read_text()
ARITHMETIC = ["+", "-", "*", "/", ".*", "./", "^", ".^"]
LOGIC = ["||", "&&", "==", "!=", "<", "<=", ">", ">="]
OPERATORS = [*ARITHMETIC, *LOGIC, "%", "%/%", "\\"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def meaning(code):
    """What stanc compiles `code` to, with the places in the text left out."""
    return stanli.stan_to_mir(code)


def bracketed(node):
    match node:
        case t.Binary(op, left, right):
            return f"({bracketed(left)} {op} {bracketed(right)})"
        case t.Unary("'", operand):
            return f"({bracketed(operand)}')"
        case t.Unary(op, operand):
            return f"({op}{bracketed(operand)})"
        case t.Conditional(condition, then, otherwise):
            return f"({bracketed(condition)} ? {bracketed(then)} : {bracketed(otherwise)})"
    return to_stan(node)


def test_every_construct_prints_as_expected_and_parses_back():
    program = parse(EVERYTHING)
    printed = to_stan(program)
    assert printed == (HERE / "everything.expected").read_text()
    assert parse(printed) == program


def test_printing_keeps_what_stanc_makes_of_a_program():
    assert meaning(to_stan(parse(EVERYTHING))) == meaning(EVERYTHING)


def unbracketed(rng, operands, prefixes, operators):
    text = ""
    for _ in range(rng.randint(2, 6)):
        text += f"{rng.choice(prefixes)}{rng.choice(operands)} {rng.choice(operators)} "
    return text + rng.choice(operands)


@pytest.mark.parametrize(
    ("kind", "operands", "prefixes", "operators"),
    [
        ("real", "abc", ["", "-", "+"], ["+", "-", "*", "/", "^", *LOGIC[2:]]),
        ("int", "abc", ["", "-", "!"], ["+", "-", "*", "%", "%/%", "? a :", "? a < b :", *LOGIC]),
        ("matrix", ["a", "b", "c'"], ["", "-"], ["+", "-", "*", "/", "\\", ".*", "./", ".^"]),
    ],
)
def test_operators_group_as_they_do_in_stan(kind, operands, prefixes, operators):
    def program(expressions):
        prints = "".join(f"print({text});" for text in expressions)
        return f"functions {{ void f({kind} a, {kind} b, {kind} c) {{ {prints} }} }}"

    rng = random.Random(1)
    written = [unbracketed(rng, operands, prefixes, operators) for _ in range(150)]
    trees = [parse_expression(text) for text in written]
    assert meaning(program(map(bracketed, trees))) == meaning(program(written))
    assert meaning(program(map(to_stan, trees))) == meaning(program(written))
    assert meaning(program(["(a + b) * c"])) != meaning(program(["a + b * c"]))


def some(items, least=1):
    return st.lists(items, min_size=least, max_size=3).map(tuple)


def compound_expressions(inner):
    ends = st.none() | inner
    return st.one_of(
        st.builds(t.Binary, st.sampled_from(OPERATORS), inner, inner),
        st.builds(t.Unary, st.sampled_from("-+!'"), inner),
        st.builds(t.Conditional, inner, inner, inner),
        st.builds(t.Call, st.sampled_from(["f", "own_lpdf", "normal_cdf"]), some(inner, 0)),
        st.builds(t.Index, inner, some(inner | st.builds(t.Slice, ends, ends))),
        st.builds(t.Projection, inner, st.integers(1, 12)),
        st.builds(t.Collection, st.sampled_from("([{"), some(inner)),
    )


def compound_statements(inner):
    body = some(inner, 0)
    return st.one_of(
        st.builds(t.If, expressions, body, body),
        st.builds(t.For, names, expressions, expressions, body),
        st.builds(t.ForEach, names, expressions, body),
        st.builds(t.While, expressions, body),
        st.builds(t.Block, body, st.sampled_from([None, '"part"'])),
    )


names = st.sampled_from(["a", "T", "i", "e1", "int_", "form", "a_rather_long_name_for_a_variable"])
literals = st.sampled_from(["1", "2.", ".5", "1e-3", "2i", "1_0"])
expressions = st.recursive(
    st.builds(t.Variable, names) | st.builds(t.Literal, literals),
    compound_expressions,
    max_leaves=8,
)
optional = st.none() | expressions
types = st.builds(
    t.Type, st.just("vector"), st.tuples(expressions), some(expressions, 0), optional, optional
)
statements = st.recursive(
    st.builds(t.Declaration, types, names, optional)
    | st.builds(t.Assignment, expressions, st.sampled_from(["=", "-=", ".*="]), expressions)
    | st.builds(t.Increment, st.sampled_from(["target", "jacobian"]), expressions)
    | st.builds(t.Return, optional)
    | st.builds(
        t.Tilde, expressions, names, some(expressions, 0), st.builds(t.Slice, optional, optional)
    ),
    compound_statements,
    max_leaves=4,
)


@seeded
@given(expressions)
def test_any_expression_survives_printing(expression):
    assert parse_expression(to_stan(expression)) == expression


@seeded
@given(statements)
def test_any_statement_survives_printing(statement):
    assert parse_statements(to_stan(statement)) == (statement,)


def test_each_span_covers_the_text_of_its_node():
    source = Source.from_code(EVERYTHING)
    program = parse(source)
    assert all(node.span.line for node in walk(program) if node != t.Slice(None, None))
    for node in find(t.Expr, program):
        if not isinstance(node, t.Slice):
            assert parse_expression(source.excerpt(node.span)) == node


def test_a_comment_cannot_become_code():
    assert parse_statements(to_stan(t.Comment("one\ntarget += 1;\rtarget += 2;"))) == ()


@pytest.mark.slow
def test_mutated_source_is_parsed_or_refused_with_its_place():
    rng = random.Random(2)
    tokens = re.findall(r"\w+|\s+|.", EVERYTHING)
    refused = 0
    for _ in range(150):
        mutant = list(tokens)
        at = rng.randrange(len(mutant))
        mutant[at : at + rng.randint(0, 2)] = rng.choices([*tokens, "é", "/*"], k=rng.randint(0, 2))
        try:
            program = parse("".join(mutant))
        except ProgramError as error:
            assert re.match(r"<code>:\d+:\d+: ", str(error))
            with pytest.raises(RuntimeError):
                stanli.stan_to_mir("".join(mutant))
            refused += 1
        else:
            assert parse(to_stan(program)) == program
    assert 30 < refused < 140


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("model {\n  real a\n  real b;\n}", "3:3: syntax error: did not expect 'real'"),
        ("model {\n  real a;\n", "2:10: syntax error: the text ends too soon"),
        ("model { /* a", "1:9: syntax error: found a comment that is never closed"),
        ("model { } data { }", "1:11: this block cannot come here"),
        ("data { real a = 1; }", "1:8: this block only declares"),
        ("data { real<least=1> a; }", "1:13: 'least' is not a constraint"),
        ("model { 1 ~ normal(0, 1) U[0, 1]; }", "1:26: expected ';' or a truncation"),
    ],
)
def test_a_syntax_error_says_where_and_why(code, words):
    with pytest.raises(ProgramError, match=re.escape(words)):
        parse(code)
