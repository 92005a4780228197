"""One program for all tests of CmdStan, to compile it once, and tools to watch processes."""

import os
import time

import psutil

PROGRAM = """
// σ, größe: text outside ASCII must not upset the build.
data {
  int<lower=0> fault;
  int K;
}
parameters {
  real<offset=1e9> mu;
  vector[K] b;
  simplex[5] w;
}
model {
  mu ~ normal(1e9, fault == 1 ? -1 : 0.01);
  b ~ normal(3, 2);
  w ~ dirichlet(rep_vector(2, 5));
  if (fault == 2) b[K + 1] ~ std_normal();
  if (fault == 3 && mu != 1e9) fatal_error("moved");
}
generated quantities {
  array[2] matrix[3, 4] m;
  vector[3] unset;
  vector[3] turned = [1, 2, 3]';
  unset[1] = 1;
  turned = turned[{3, 1, 2}];
  for (a in 1:2)
    for (i in 1:3)
      for (j in 1:4)
        m[a, i, j] = 100 * a + 10 * i + j;
  if (fault == 4 && b[1] > 3) reject("above the mean");
}
"""
DATA = {"fault": 0, "K": 1}


def eventually(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("it never happened")


def running(parent, word):
    """The descendants of `parent` whose command has `word` in it."""
    try:
        return [child for child in parent.children(True) if word in " ".join(child.cmdline())]
    except psutil.Error:
        return []


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def crash(*_):
    os.abort()
