// broodline workflow examples/workflows/review.js --args '{"files": ["src/a.rs", "src/b.rs"]}'
export const meta = {
  name: "review",
  description: "Review each file, and keep the findings that a second reader cannot refute",
  phases: [{ title: "Review" }, { title: "Verify" }],
};

/** @typedef {{ line: number, claim: string }} Finding */

const FINDINGS = {
  type: "object",
  required: ["findings"],
  properties: {
    findings: {
      type: "array",
      items: {
        type: "object",
        required: ["line", "claim"],
        properties: { line: { type: "integer" }, claim: { type: "string" } },
      },
    },
  },
};
const VERDICT = {
  type: "object",
  required: ["evidence", "holds"],
  properties: { evidence: { type: "string" }, holds: { type: "boolean" } },
};
// An agent that only reads is reused by the next run, unless what it read has changed.
const tools = ["read", "grep", "find"];

/** @type {string[]} */
const files = args?.files;
if (!Array.isArray(files)) throw new Error('give the files to review, as {"files": [...]}');

/** @type {(file: string) => Promise<{ findings: Finding[] } | null>} */
const review = (file) =>
  agent(`Review ${file}. Report only faults that change what the program does.`, {
    label: file,
    phase: "Review",
    schema: FINDINGS,
    tools,
  });

/** @type {(file: string, finding: Finding) => Promise<Finding & { file: string, holds?: boolean }>} */
const verify = async (file, finding) => {
  const verdict = await agent(`Try to refute this claim about ${file}, line ${finding.line}: ${finding.claim}`, {
    label: `${file}:${finding.line}`,
    phase: "Verify",
    schema: VERDICT,
    tools,
  });
  return { file, ...finding, ...verdict };
};

// A file's findings are verified as soon as its review ends, while other reviews go on.
const reviews = await pipeline(files, review, ({ findings }, file) =>
  Promise.all(findings.map((finding) => verify(file, finding))),
);
const findings = reviews.flatMap((found) => found ?? []);

return {
  confirmed: findings.filter((finding) => finding.holds),
  unverified: findings.filter((finding) => finding.holds === undefined),
  unreviewed: files.filter((_, index) => reviews[index] === null),
};
