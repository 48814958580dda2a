// broodline workflow examples/workflows/migrate.js --args '{"change": "Replace log with tracing", "check": "cargo test"}'
export const meta = {
  name: "migrate",
  description: "Make one change in many places at once, and land each part through the merge queue",
  phases: [{ title: "Survey" }, { title: "Change" }],
};

const SURVEY = {
  type: "object",
  required: ["files"],
  properties: { files: { type: "array", items: { type: "string" } } },
};

/** @type {{ change?: string, check?: string }} */
const { change, check } = args ?? {};
if (!change || !check) throw new Error('give a change and a check, as {"change": "...", "check": "..."}');

phase("Survey");
/** @type {{ files: string[] } | null} */
const survey = await agent(`List the files that need this change: ${change}`, {
  label: "survey",
  schema: SURVEY,
  tools: ["read", "grep", "find"],
});
if (!survey) throw new Error("the survey failed");
const files = [...new Set(survey.files)];
log(`${files.length} files need the change`);

// Each agent has a worktree. Its work lands only if the check passes on top of what has landed before it.
phase("Change");
const reports = await pipeline(files, (file) =>
  agent(`Make this change in ${file}, and in no other file: ${change}`, { label: file, check, merge: true }),
);

return {
  done: files.filter((_, index) => reports[index] !== null),
  failed: files.filter((_, index) => reports[index] === null),
};
