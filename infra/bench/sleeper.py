"""An agent that takes 50 ms over each call."""

import json
import sys
import time

print('{"type": "ready"}', flush=True)
for line in sys.stdin:
    call = json.loads(line)
    time.sleep(0.05)
    print(json.dumps({"type": "result", "id": call["id"], "output": call["input"]}), flush=True)
