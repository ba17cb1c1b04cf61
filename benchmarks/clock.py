"""Run a command, then print its times and peak memory as a line of JSON.

A child's peak memory starts from its parent's, so this small script stands between them.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    seconds = time.perf_counter() - start
    print(f"\n{json.dumps([seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss])}")
    sys.exit(os.waitstatus_to_exitcode(status))
