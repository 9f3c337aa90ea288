"""An agent that takes 50 ms or `seconds` over each call, and first creates any file `touch`."""

import json
import sys
import time
from pathlib import Path

print('{"type": "ready"}', flush=True)
for line in sys.stdin:
    call = json.loads(line)
    if "touch" in call["input"]:
        Path(call["input"]["touch"]).touch()
    time.sleep(call["input"].get("seconds", 0.05))
    print(json.dumps({"type": "result", "id": call["id"], "output": call["input"]}), flush=True)
