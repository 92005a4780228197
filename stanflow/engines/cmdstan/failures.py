"""Stan's own reason for a failure, read from what CmdStan printed."""

import re

from stanflow.engines.cmdstan.driver import Ended
from stanflow.engines.workers.worker import how_it_ended
from stanflow.errors import DataError, EngineError, StanflowError

_EXCEPTION = re.compile(r"^(?:.*?Exception: )+(?:model_model_namespace::\w+: )?(.*)$", re.MULTILINE)
_PLACE = re.compile(r" \(in '[^']*', line (\d+), [^)]*\)")


def exceptions(text: str) -> list[str]:
    """The messages that Stan threw, with the line of each."""
    return [_PLACE.sub(r" (line \1)", message) for message in _EXCEPTION.findall(text)]


def failure(what: str, ended: Ended) -> StanflowError:
    """Stan's own reason why a command failed."""
    thrown = exceptions(ended.text)
    # Stan tries no other start once a gradient has failed there, and says why twice.
    if re.search(r"^(Exception: .*)\n\1\s*\Z", ended.text, re.MULTILINE):
        return EngineError(
            f"{what} found no gradient at its starting point: {thrown[-1]}\n"
            "Try another seed, or give inits."
        )
    if re.search(r"^num_threads = .*\s*Exception: ", ended.text, re.MULTILINE):
        return DataError(f"Stan rejects the data: {thrown[0]}")
    if "Initialization failed" in ended.text:
        rejected = re.findall(r"Rejecting initial value:\n\s*(.*)", ended.text)
        why = (thrown or rejected or ["no reason given"])[-1]
        return EngineError(
            f"{what} found no valid starting point: {why}\n"
            "Check the parameters' declared bounds, or give inits."
        )
    lines = [line.strip() for line in ended.text.splitlines() if line.strip()]
    if ended.status < 0:
        return EngineError(f"{what} {how_it_ended(ended.status)}.")
    if last := exceptions("\n".join(lines[-3:])):
        return EngineError(f"{what} stopped: {last[-1]}")
    return EngineError(f"{what} stopped: {' '.join(lines[-2:])}")
