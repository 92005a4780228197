"""Examine the programs of seeds FIRST to LAST, or show one.

PYTHONPATH=.:tests python -m derive.random_models FIRST [LAST]
"""

import sys

from .study import examine, summary

first, last = int(sys.argv[1]), int(sys.argv[-1])
verdicts = []
for seed in range(first, last + 1):
    verdicts.append(found := examine(seed))
    if found.wrong or found.withheld or first == last:
        print(found, flush=True)
if first < last:
    print(summary(verdicts))
sys.exit(any(found.wrong for found in verdicts))
