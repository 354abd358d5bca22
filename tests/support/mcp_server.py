"""A real MCP server for tests: over stdio, or over HTTP on the listening socket given as an argument."""

import os
import socket
import sys

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")
met = []


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(name="env.read")
def read_variable(config: str) -> str:
    return os.environ.get(config, "unset")


@server.tool()
async def meet() -> str:
    """Answers only when two calls are in flight."""
    met.append(None)
    while len(met) % 2:
        await anyio.sleep(0.01)
    return "met"


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
def crash() -> str:
    print(f"disk on fire {os.environ.get('TOKEN', '')}", file=sys.stderr, flush=True)
    os._exit(3)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
