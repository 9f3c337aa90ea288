"""Belay as the client of real MCP servers, and as the server of the official Python client."""

import asyncio
import sys

from mcp import Client, MCPError, StdioServerParameters
from rig import BELAY, HERE, PATIENCE_S, ProjectTest, free_port, serving

TOOL_ERROR = 100
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class AsClient(ProjectTest):
    def test_mcp_server_time_is_imported_and_called(self):
        written = self.belay("mcp", "import", "--", "mcp-server-time")
        names = ["convert_time", "get_current_time"]
        self.assertCountEqual(
            written, [{"file": f"contracts/{name}.yaml", "effect": "repeatable"} for name in names]
        )
        noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        output = self.output_of({"call": "convert_time", "input": noon})
        self.assertRegex(output["target"]["datetime"], r"T21:00:00\+09:00$")

        request = self.request_of({"call": "get_current_time", "input": {"timezone": "Mars/Base"}})
        self.assertEqual(request["error_code"], TOOL_ERROR, request)
        self.assertIn("Invalid timezone", str(request))

    def test_a_tool_over_streamable_http_is_imported_and_called(self):
        port = free_port()
        self.enterContext(serving(port, sys.executable, "-B", HERE / "sdk_server.py", str(port)))
        written = self.belay("mcp", "import", "--url", f"http://127.0.0.1:{port}/mcp")
        self.assertEqual(written, [{"file": "contracts/stock.yaml", "effect": "irreversible"}])
        output = self.output_of({"call": "stock", "input": {"part": "轴承"}})
        self.assertEqual(output, {"part": "轴承", "count": 3})

        request = self.request_of({"call": "stock", "input": {"part": "unknown"}})
        self.assertEqual(request["error_code"], TOOL_ERROR, request)


class AsServer(ProjectTest):
    async def converse(self, server, mode):
        async with Client(server, mode=mode) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            self.assertCountEqual(tools, ["double", "belay_show_run"])
            self.assertEqual(tools["double"].input_schema, SCHEMA)

            line = (await client.call_tool("double", {"n": 21})).structured_content
            self.assertEqual((line["status"], line["output"]), ("succeeded", 42))
            shown = await client.call_tool("belay_show_run", {"run_id": line["run_id"]})
            self.assertEqual(shown.structured_content["output"], 42)

            self.assertTrue((await client.call_tool("double", {"n": "many"})).is_error)
            with self.assertRaisesRegex(MCPError, "no tool `triple`"):
                await client.call_tool("triple", {})

    def check(self, mode):
        states = [{"name": "only", "end": "succeeded", "output": "${input.n * 2}"}]
        self.define("workflows", "double", input_schema=SCHEMA, initial_state="only", states=states)
        project = ["--project", str(self.root)]
        command = StdioServerParameters(command=BELAY, args=["mcp", *project])
        asyncio.run(asyncio.wait_for(self.converse(command, mode), PATIENCE_S))
        port = free_port()
        with serving(port, BELAY, "serve", *project, "--listen", f"127.0.0.1:{port}"):
            url = f"http://127.0.0.1:{port}/mcp"
            asyncio.run(asyncio.wait_for(self.converse(url, mode), PATIENCE_S))

    def test_a_client_of_the_newest_protocol_runs_a_workflow(self):
        self.check("auto")

    def test_a_client_with_the_older_handshake_runs_a_workflow(self):
        self.check("legacy")
