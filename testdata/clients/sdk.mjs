// Calls ask_copilot with an official TypeScript SDK, over stdio or at a URL.
const [generation, target] = process.argv.slice(2);
const modules = generation === "1"
  ? ["index", "stdio", "streamableHttp"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
  : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const client = new sdk.Client({ name: "ts-sdk", version: "1" }, generation === "2-auto" ? { versionNegotiation: { mode: "auto" } } : {});
await client.connect(target.startsWith("http")
  ? new sdk.StreamableHTTPClientTransport(new URL(target))
  : new sdk.StdioClientTransport({ command: target, env: process.env }));
const { tools } = await client.listTools();
const result = await client.callTool({ name: "ask_copilot", arguments: { prompt: "hi" } });
console.log(tools.length, "tools:", result.structuredContent.answer);
await client.close();
