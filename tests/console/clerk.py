"""An agent whose call has two inner steps: a model's call, and then a refund that needs approval."""

import json
import sys

STEPS = {"think": {"uses_model": True}, "refund": {"effect": "irreversible", "approval": True}}
USAGE = {"model": "m", "input_tokens": 9, "output_tokens": 1, "cost": 0.25}


def say(**message):
    print(json.dumps(message), flush=True)


say(type="ready")
for line in sys.stdin:
    message = json.loads(line)
    call, step = message["id"], message.get("step")
    match message["type"], step:
        case "step_start", _:
            usage = {"usage": USAGE} if step == "think" else {}
            say(type="step_result", id=call, step=step, output={}, **usage)
        case "step_done", "refund":
            say(type="result", id=call, output={})
        case "abandon", _:
            say(type="abandoned", id=call)
        case _:
            name = "refund" if step else "think"
            say(type="step", id=call, step=name, name=name, input={}, **STEPS[name])
