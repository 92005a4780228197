"""The limits on a program's size, and a quick check of them that runs before any parser does."""

import re

MAX_CHARACTERS = 1_000_000
MAX_TOKENS = 150_000
MAX_INCLUDE_DEPTH = 32
MAX_DEPTH = 1000
MAX_NESTING = 150

TOO_LARGE = (
    f"the program has over {MAX_TOKENS:,} names, numbers and symbols.",
    "use loops, and move lists of numbers to the data",
)
TOO_LONG = f"over {MAX_DEPTH:,} operators follow each other here.", "use a loop or a vector product"
TOO_NESTED = f"the program nests over {MAX_NESTING} levels deep here.", "move parts into functions"

COMMENT_OR_STRING = r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"'
_TOKEN = re.compile(rf"{COMMENT_OR_STRING}|[\d.]+[eE][-+]\d+|[\w.]+|\S", re.DOTALL)


def first_excess(text: str) -> tuple[int, tuple[str, str]] | None:
    """The first offset at which `text` clearly exceeds a limit, with the message and the hint.

    This scan only catches plain cases. The parser checks the depth exactly.
    """
    terms = [0]  # of the current sum, inside each open bracket
    after_operand = False
    for count, match in enumerate(_TOKEN.finditer(text), 1):
        token = match[0]
        if token in ("(", "[", "{"):
            terms.append(0)
        elif token in (")", "]", "}"):
            terms = terms[:-1] or [0]
        elif token in (";", ",", ":", "?", "=", "~", "<", ">", "|", "&"):
            terms[-1] = 0
        elif token in ("+", "-"):
            terms[-1] += after_operand
        after_operand = token[-1].isalnum() or token[-1] in "_)]}'"
        if count > MAX_TOKENS:
            return match.start(), TOO_LARGE
        if len(terms) > MAX_NESTING + 1:
            return match.start(), TOO_NESTED
        if terms[-1] > MAX_DEPTH:
            return match.start(), TOO_LONG
    return None
