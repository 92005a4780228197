"""Examining many programs: what is wrong, and the refusals grouped by their reason."""

import re
import signal
from collections import defaultdict

import loky

from . import checks
from .checks import RESULTS

CPU_SECONDS_EACH = 30


def within_time(seed):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_EACH)  # its signal ends the process
    try:
        return checks.examine(seed)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def examine(seed):
    """In a process of its own, so that a simulator that never ends is one wrong program."""
    pool = loky.get_reusable_executor(max_workers=1, timeout=60)
    try:
        return pool.submit(within_time, seed).result()
    except loky.BrokenProcessPool:
        found = checks.blank(checks.Case(seed))
        found.wrong["the run"] = f"it crashed, or took over {CPU_SECONDS_EACH} s of CPU"
        return found


def reason(message):
    """The first line of a refusal, without its place, names and numbers."""
    line = re.sub(r"^\S+:\d+:\d+: ", "", message.splitlines()[0])
    return re.sub(r"(?<!\w)'\w+'|`[^`]*`|-?\d[\d.e+-]*", "_", line)


def share(verdicts, holds):
    return f"{sum(bool(holds(v)) for v in verdicts) / len(verdicts):6.1%}"


def summary(verdicts):
    groups = defaultdict(dict)
    for found in sorted(verdicts, key=lambda found: len(found.program)):
        if found.wrong:
            groups[f"WRONG {found.kind}: {next(iter(found.wrong))}"][found.seed] = None
        for message in found.refused.values():
            groups[f"refused: {reason(message)}"][found.seed] = None
    lines = ["Programs, reason, and seeds from the shortest program on"]
    for why, seeds in sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1]))):
        lines.append(f"{len(seeds):5} {why} {list(seeds)[:5]}")
    lines.append(f"\n{'':36}refused  wrong")
    for kind in sorted({found.kind for found in verdicts}):
        some = [found for found in verdicts if found.kind == kind]
        lines.append(row(f"{len(some):5} {kind}", some))
    lines += ["", *(row(result, verdicts, result) for result in RESULTS)]
    lines.append(row(f"any result, of {len(verdicts)} programs", verdicts))
    lines.append(f"{'outcomes had to be named':36} {share(verdicts, lambda found: found.named)}")
    seconds = sum(found.seconds for found in verdicts) / len(verdicts)
    return "\n".join([*lines, f"{seconds:.2f} s of CPU for each program"])


def row(label, verdicts, result=None):
    refused = share(verdicts, lambda found: result in found.refused if result else found.refused)
    wrong = share(verdicts, lambda found: result in found.wrong if result else found.wrong)
    return f"{label:36} {refused} {wrong}"
