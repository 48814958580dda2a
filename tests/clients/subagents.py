"""The official `mcp` package, against `broodline mcp`."""

import asyncio
import os

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    server = StdioServerParameters(command=os.environ["BROODLINE"], args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = (await session.list_tools()).tools
        assert [tool.name for tool in tools] == ["spawn", "wait", "list", "steer", "kill"]
        await session.call_tool("spawn", {"task": "say done", "label": "one"})
        waited = await session.call_tool("wait", {"ids": ["one"]})
        assert waited.structured_content["sessions"][0]["result"] == "done", waited
        assert (await session.call_tool("kill", {"id": "nobody"})).is_error
    print("passed")


asyncio.run(main())
