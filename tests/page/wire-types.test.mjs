// Holds the dashboard's wire types to the server's OpenAPI document.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import { Gateway, TOKEN } from "./gateway.mjs";

const { default: openapiTypescript, astToString } = createRequire(import.meta.url)("openapi-typescript");

const FILE = new URL("../../src/gateway/ui/lib/wire.d.ts", import.meta.url);
const UPDATE = "UPDATE_WIRE_TYPES=1 .ci/test-page";

/** The generator ignores whatever stands beside a `$ref`, such as an event's `type`, but it understands `allOf`. */
function withoutRefSiblings(_, value) {
  if (!value?.$ref || !value.properties) return value;
  const { $ref, ...rest } = value;
  return { allOf: [{ $ref }, rest] };
}

async function generate(json) {
  const { openapi, info, components } = JSON.parse(json, withoutRefSiblings);
  const nodes = await openapiTypescript({ openapi, info, components: { schemas: components.schemas } });
  // Without comments, the file changes only when the JSON does.
  const types = astToString(nodes, { formatOptions: { removeComments: true } });
  return `// Generated from /openapi.json by \`${UPDATE}\`. Do not edit.\n\n${types}`;
}

test("the wire types are those of the OpenAPI document", async (t) => {
  const gateway = new Gateway("http://127.0.0.1:9");
  t.after(() => gateway.remove());
  await gateway.start();
  const response = await fetch(`${gateway.url}openapi.json`, { headers: { authorization: `Bearer ${TOKEN}` } });
  const types = await generate(await response.text());
  if (process.env.UPDATE_WIRE_TYPES) writeFileSync(FILE, types);
  assert.equal(readFileSync(FILE, "utf8"), types, `The wire types are out of date. Run ${UPDATE}`);
});
