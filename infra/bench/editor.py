"""An agent that makes a list of that many `items`, or changes one item of the list it is given."""

import json
import random
import sys

print(json.dumps({"type": "ready"}), flush=True)
for line in sys.stdin:
    call = json.loads(line)
    count, items = call["input"]["count"], call["input"]["items"]
    rng = random.Random(count)
    if isinstance(items, int):
        items = [{"sku": rng.randbytes(38).hex(), "stock": 1000 + n % 9000} for n in range(items)]
    else:
        rng.choice(items)["stock"] = count
    output = {"count": count + 1, "items": items}
    print(json.dumps({"type": "result", "id": call["id"], "output": output}), flush=True)
