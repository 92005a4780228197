"""Includes, encodings, and messages that point at the user's own lines."""

import pickle

import pytest
import stanli

from stanflow.errors import ProgramError
from stanflow.language import Source, parse

PLAIN = "parameters {\n  real mu; // µ, größe\n}\nmodel {\n  mu ~ normal(0, 1);\n}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder / next(iter(files))


def restated(source):
    with pytest.raises(RuntimeError) as error:
        stanli.stan_to_mir(source.text)
    return source.restate(str(error.value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_program_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "2nd+try(b) größe.stan"
    path.write_text(PLAIN, encoding=encoding, newline=newline)
    program = parse(Source.from_file(path))
    assert program == parse(PLAIN)
    assert (program.model[0].span.file, program.model[0].span.line) == (str(path), 5)


def test_utf16_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "m.stan").write_text(PLAIN, encoding="utf-16")
    with pytest.raises(ProgramError, match="Save the program as UTF-8"):
        Source.from_file(tmp_path / "m.stan")


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ProgramError, match=r"gone\.stan: cannot read the program"):
        Source.from_file(tmp_path / "gone.stan")


@pytest.mark.parametrize("directive", ["parts/a.stan", '"parts/a.stan"', "<parts/a.stan> // why"])
def test_includes_keep_their_own_lines_in_a_folder_with_spaces(tmp_path, directive):
    main = write(
        tmp_path / "field notes",
        {
            "m.stan": f"parameters {{ real a; }}\nmodel {{\n  #include {directive}\n  a ~ z();\n}}",
            "parts/a.stan": '\n\na ~ x(); // no newline follows\n#include "b c.stan"',
            "parts/b c.stan": "a ~ y(); // nor here",
        },
    )
    source = pickle.loads(pickle.dumps(Source.from_file(main)))
    places = [(s.distribution, s.span.file, s.span.line) for s in parse(source).model]
    assert places == [
        ("x", str(main.parent / "parts/a.stan"), 3),
        ("y", str(main.parent / "parts/b c.stan"), 1),
        ("z", str(main), 4),
    ]


def test_an_include_is_sought_beside_the_program_first_as_stan_does(tmp_path):
    files = {"m.stan": "#include p/a.stan", "p/a.stan": "#include b.stan"}
    main = write(tmp_path, files | {"b.stan": "// near", "p/b.stan": "// far"})
    assert Source.from_file(main).text.strip() == "// near"


def test_an_include_may_stand_within_a_line(tmp_path):
    main = write(tmp_path, {"m.stan": 'model { #include "a" real b; }', "a": "real a; // end"})
    first, second = parse(Source.from_file(main)).model
    assert (first.name, second.name, second.span.line, second.span.column) == ("a", "b", 1, 22)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"m": "\n#include gone"}, r"m:2:1: cannot include 'gone': no such file"),
        ({"m": "#include a", "a": "\n\n#include ./m"}, r"a:3:1: .* it would include itself"),
        ({str(n): f"#include {n + 1}" for n in range(40)}, "includes nest over 32 deep"),
    ],
)
def test_a_bad_include_is_refused_at_its_line(tmp_path, files, words):
    with pytest.raises(ProgramError, match=words):
        Source.from_file(write(tmp_path, files))


def test_removed_syntax_gets_stancs_message_at_the_users_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"m.stan": "// one\ndata {\n#include a\n}", "a": "\n/* σ */ real y[3];\n"})
    assert restated(Source.from_file("m.stan")) == (
        'a:2:16: Ill-formed declaration. ";" expected after variable declaration.\n'
        "    2 | /* σ */ real y[3];\n"
        "      |                ^\n"
        "  It looks like you are trying to use the old array syntax.\n"
        "  Please use the new syntax:\n"
        "  array[3] real y;"
    )


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ("  real x;\n  x <- 1;", "m.stan:5:"),
        ("  # an old comment", "m.stan:4:3: Invalid character"),
        ("  increment_log_prob(1);", "m.stan:4:3: "),
        ("  1 ~ foo(1);", "m.stan:4:7: "),
        ("  real x = normal_lpdf(1,\n 0,\n 1);", "m.stan:4:12: "),
        ("  real x;\n  real x;", "m.stan:5:8: "),
        ("  {", "m.stan:5:"),
    ],
)
def test_stancs_lines_are_not_shifted_by_an_include(tmp_path, monkeypatch, body, start):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"m.stan": f"#include a\n\nmodel {{\n{body}\n}}", "a": "\n" * 20})
    message = restated(Source.from_file("m.stan"))
    assert message.startswith(start)
    assert "'string'" not in message
    assert "---" not in message


def test_a_place_in_a_runtime_message_is_renamed():
    source = Source("a\nb", "m.stan", (("m.stan", 1), ("part.stan", 7)))
    message = "Scale is -1 (in '/cache/x.stan', line 2, column 0 to column 1)"
    assert source.restate(message) == "Scale is -1 (in part.stan, line 7)"
    assert source.restate("no place here") == "no place here"


def test_render_underlines_and_excerpt_drops_comments():
    source = Source.from_code("model {\n\ty ~ zip(theta, // rate\n  lambda);\n}", "counts.stan")
    statement = parse(source).model[0]
    assert source.excerpt(statement.span) == "y ~ zip(theta, lambda);"
    assert source.render(statement.args[0].span, "why.", "what to try") == (
        "counts.stan:2:10: why.\n"
        "    2 |  y ~ zip(theta, // rate\n"
        "      |          ^^^^^ what to try"
    )
