"""An MCP server that lists the tools in its argument, and answers a call with the call's `answer`."""

import json
import os
import sys

for line in sys.stdin:
    asked = json.loads(line)
    if "id" not in asked:
        continue
    params = asked.get("params", {})
    result = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "odd", "version": "1"},
        },
        "tools/list": {"tools": json.loads(sys.argv[1])},
        "tools/call": params.get("arguments", {}).get("answer", {"content": [str(os.getpid())]}),
    }.get(asked["method"])
    body = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown."}}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **body}), flush=True)
