"""An MCP server with state, on standard input and output: `mcp_server.py REVISION`.

`put` remembers a value, `get` returns it, and `crash` exits without an answer. The revision is
`old` or `current`, and the server exits at a method that its revision lacks.
"""

import json
import os
import sys

CURRENT = "2026-07-28"
IS_CURRENT = sys.argv[1] == "current"
state = {"pid": os.getpid(), "value": None}


def result_of(method, parameters):
    match method:
        case "initialize" if not IS_CURRENT:
            about = {"name": "memory", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        case "server/discover" if IS_CURRENT:
            cache = {"ttlMs": 0, "cacheScope": "private"}
            return {"supportedVersions": [CURRENT], "capabilities": {}} | cache
        case "tools/call" if parameters["name"] != "crash":
            if IS_CURRENT:
                assert parameters["_meta"]["io.modelcontextprotocol/protocolVersion"] == CURRENT
            if parameters["name"] == "put":
                state.update(parameters["arguments"])
            return {"content": [], "structuredContent": state}
    sys.exit(f"there is no {method}")


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = result_of(request["method"], request.get("params"))
        result |= {"resultType": "complete"} if IS_CURRENT else {}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
