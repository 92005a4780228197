"""An endless program gives way to Ctrl-C, and the next one runs. This needs nothing but Python."""

import _thread
import threading

import psutil

import stanflow as sf

ENDLESS = """
transformed data { real total = 0; while (total < 1) total *= 2; }
parameters { real a; }
model { a ~ normal(total, 1); }
"""

finite = sf.Model.from_code(ENDLESS.replace("= 0", "= 1"), engine="stanli")
finite.fit()
workers = psutil.Process().children()
threading.Timer(3, _thread.interrupt_main).start()
try:
    sf.Model.from_code(ENDLESS, engine="stanli").fit()
except KeyboardInterrupt:
    assert workers
    assert not psutil.wait_procs(workers, timeout=5)[1]
else:
    raise AssertionError("the endless program ended")
print(finite.fit().summary())
