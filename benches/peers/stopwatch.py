"""Runs a command, then prints its seconds and its peak memory in KiB.

A child starts with its parent's peak, so this small process stands between the benchmark and the command.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
