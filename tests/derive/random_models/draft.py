"""A program being written, with its data and the values of its parameters."""

import random
import re

import numpy as np
from scipy import special

N = 10
SPELLINGS = 4
BLOCKS = ("functions", "data", "transformed data", "parameters", "transformed parameters", "model")
FUNCTIONS = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "inv_logit": special.expit}


class Choices(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def among(self, *options):
        return self.choice(options)

    def weighted(self, **weights):
        return self.choices(list(weights), list(weights.values()))[0]


class Draft:
    """`model` and `rng` choose the model, and `style` chooses how it is spelled.

    `SPELLINGS` seeds in a row share one model.

    Terms are Stan text for row `n`, with `.*` and `./` wherever a vector may need them.
    """

    def __init__(self, seed):
        self.model, self.style = Choices(seed // SPELLINGS), Choices(f"style {seed}")
        self.rng = np.random.default_rng(seed // SPELLINGS)
        self.blocks = {name: [] for name in BLOCKS}
        self.data, self.types = {}, {}
        self.points, self.constraints = {}, {}  # two values of each parameter, and its Jacobian
        self.definitions = {}  # the truth of each variable that is computed, from those before it
        self.priors, self.prior_terms, self.row_priors = [], [], []
        self.predictor, self.first_row, self.row_steps = [], 1, []
        self.by_hand = self.style.chance(0.2)
        self.add_data("int<lower=1>", "N", N)

    def write(self, block, *lines):
        self.blocks[block] += lines

    def declare(self, block, kind, name, value=None):
        self.types[name] = re.sub(r"<.*>", "", kind)
        self.write(block, f"{kind} {name};" if value is None else f"{kind} {name} = {value};")
        return name

    def add_data(self, kind, name, value):
        self.data[name] = value
        return self.declare("data", kind, name)

    def values(self, point, **others):
        """The data, the parameters at one of the two points, and all that is computed from them."""
        values = self.data | {name: both[point] for name, both in self.points.items()} | others
        for name, definition in self.definitions.items():
            values[name] = definition(values)
        return values

    def code(self):
        lines, depth = [], 0
        for block, statements in self.blocks.items():
            for line in (
                "\n".join([f"{block} {{", *statements, "}"]).split("\n") if statements else ()
            ):
                depth -= line.startswith("}")
                lines.append("  " * depth + line)
                depth += line.endswith("{")
        return "\n".join(lines) + "\n"


def evaluate(text, values):
    """The value in NumPy of a distribution's argument, for all rows."""
    text = re.sub(r"\[(\d)\]", r"[\1 - 1]", scalar(text).replace("[n]", ""))
    return eval(text, dict(FUNCTIONS), values)


def scalar(text):
    return text.replace(" .* ", " * ").replace(" ./ ", " / ")


def outermost(text):
    """The text without what its brackets hold."""
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text)) != text:
        text = shorter
    return text


def grouped(text):
    return f"({text})" if " " in outermost(text) or text.startswith("-") else text


def total(terms):
    return " + ".join(terms).replace("+ -", "- ")


def loop(lines, over="n in 1:N"):
    return "\n".join([f"for ({over}) {{", *lines, "}"])
