"""Observed values that would stay as they are while the outcomes are simulated from the prior.

k ~ poisson(rate);                      `v` is drawn with the other parameters, before `k` is,
v ~ normal(to_vector(k), 1);            so it would follow the observed `k`

gain = post - pre;                      `gain` is simulated and `post` is not,
follow ~ normal(post, 1);               so `follow` would follow the observed `post`
"""

from collections import Counter

from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import Refusal
from stanflow.derive.term import Term
from stanflow.language.tree import Variable
from stanflow.language.walk import find


def frozen_values(model: Observations) -> Refusal | None:
    """Why data simulated from the prior would depend on the observed outcomes, if they would."""
    for term in model.priors:
        if read := _read_by(model, term) & set(model.outcomes):
            reason = (
                f"cannot simulate data from the prior: this prior reads the outcome '{min(read)}'"
            )
            return Refusal(term.span, reason, "pass the values that it needs in as other data")
    for outcome in (name for name in model.outcomes if name not in model.scope.data):
        columns = model.dependence.data(Variable(outcome), containers=True) - set(model.outcomes)
        reading = [(term, _read_by(model, term) & columns) for term, _ in model.terms]
        held = set[str]().union(*(read for _, read in reading))
        for term, read in reading:
            is_own = term.outcome == outcome and held < columns
            if read and not (is_own and _enter_once(model, outcome, read)):
                reason = (
                    f"cannot simulate data from the prior: this reads '{min(read)}', from which "
                    f"the outcome '{outcome}' is computed"
                )
                return Refusal(term.span, reason, "give the observed columns their own densities")
    return None


def _read_by(model: Observations, term: Term) -> set[str]:
    """The variables whose own values, and not their summaries, a density's arguments read."""
    if term.density is None:
        return set()
    stop = model.dependence.summaries | set(model.outcomes)
    return model.flow.sources(*term.density.args, by_value=True, stop=stop)


def _enter_once(model: Observations, outcome: str, columns: set[str]) -> bool:
    """Whether these columns enter the outcome once each, as a baseline does and a lag does not."""
    computed = model.flow.sources(Variable(outcome), by_value=True, stop=model.dependence.summaries)
    values = (d.value for name in computed for d in model.flow.definitions.get(name, ()))
    times = Counter(variable.name for variable in find(Variable, values))
    return all(times[column] == 1 for column in columns)
