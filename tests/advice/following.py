"""Following a report's advice as a user would, and with no judgement."""

import stanflow as sf
from stanflow.findings import Verdict


def applied(code, edits):
    lines = code.split("\n")
    for edit in sorted(edits, key=lambda edit: -edit.line):
        assert lines[edit.line - 1] == edit.old
        lines[edit.line - 1 : edit.line] = edit.new.split("\n") if edit.new else []
    return "\n".join(lines)


def fitted(code, data, **settings):
    return sf.Model.from_code(code, data, engine="stanli").fit(progress=False, **settings)


def warnings(findings):
    return [finding for finding in findings if finding.verdict in (Verdict.WARNING, Verdict.FAIL)]


def program(data, parameters, model, rest=""):
    """A program from the statements of its blocks, which are split into lines at semicolons."""

    def block(name, text):
        return f"{name} {{\n  " + text.replace("; ", ";\n  ") + "\n}\n"

    blocks = block("data", data) + block("parameters", parameters) + block("model", model)
    return blocks + (block("generated quantities", rest) if rest else "")
