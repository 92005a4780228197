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

model = sf.Model.from_code(ENDLESS, engine="stanli")
threading.Timer(3, _thread.interrupt_main).start()
try:
    model.fit()
except KeyboardInterrupt:
    psutil.wait_procs(psutil.Process().children(recursive=True), timeout=5)
    assert not psutil.Process().children(recursive=True)
else:
    raise AssertionError("the endless program ended")
print(sf.Model.from_code(ENDLESS.replace("= 0", "= 1"), engine="stanli").fit().summary())
