// What a Broodline workflow can use. `broodline workflow --types` prints this file.

/** Milliseconds, or text such as "90s", "10m" or "3 days". */
type Duration = number | string;

/** The type of `export const meta`, which comes first in a script. */
interface WorkflowMeta {
  name: string;
  description: string;
  whenToUse?: string;
  phases?: Array<{ title: string; detail?: string; model?: string }>;
}

interface AgentOptions {
  /** A short name, by which it is shown and can be steered. */
  label?: string;
  /** The phase that it is shown under, in place of the current one. */
  phase?: string;
  /** A JSON Schema. The result is then the parsed answer. */
  schema?: object;
  /** A model or an alias. */
  model?: string;
  effort?: "off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
  /** One of the config's agents. */
  agent?: string;
  /** One of the config's agents, a type in `.claude/agents`, "general-purpose", "Explore" or "Plan". */
  agentType?: string;
  /** Keeps only these tools. */
  tools?: string[];
  /** Removes these tools. */
  disallowedTools?: string[];
  /** A command that must pass before its answer is accepted. */
  check?: string;
  /** Gives it a git worktree and a branch of its own. */
  worktree?: boolean;
  /** The same as `worktree: true`. */
  isolation?: "worktree";
  /** Gives it a worktree, and lands its work through the merge queue. */
  merge?: boolean;
  /** A number of tokens, or limits on tokens and money. */
  budget?: number | { maxTokens?: number; maxCost?: number };
  /** Counted from when it first runs. */
  timeout?: Duration;
}

/** Runs an agent, and gives its answer, or null if it failed. It throws if the agent cannot be started. */
declare function agent<T = any>(prompt: string, options: AgentOptions & { schema: object }): Promise<T | null>;
declare function agent(prompt: string, options?: AgentOptions): Promise<string | null>;

/** Runs the tasks together. One that throws gives null. */
declare function parallel<T>(tasks: ReadonlyArray<() => T>): Promise<Array<Awaited<T> | null>>;

type Stage<Previous, Item, Next> = (previous: Exclude<Awaited<Previous>, null>, item: Item, index: number) => Next;

/** Takes each item through the stages, without waiting for other items. A null or a throw ends an item as null. */
declare function pipeline<I, A>(items: readonly I[], first: Stage<I, I, A>): Promise<Array<Awaited<A> | null>>;
declare function pipeline<I, A, B>(
  items: readonly I[],
  first: Stage<I, I, A>,
  second: Stage<A, I, B>,
): Promise<Array<Awaited<B> | null>>;
declare function pipeline<I, A, B, C>(
  items: readonly I[],
  first: Stage<I, I, A>,
  second: Stage<A, I, B>,
  third: Stage<B, I, C>,
): Promise<Array<Awaited<C> | null>>;
declare function pipeline<I>(items: readonly I[], ...stages: Array<Stage<any, I, unknown>>): Promise<any[]>;

/** Sets the phase that later agents are shown under. */
declare function phase(title: string): void;

/** Adds a line to the run's log. */
declare function log(...parts: unknown[]): void;

/** Runs a saved workflow or a file as a part of this run. That one cannot call `workflow`. */
declare function workflow(script: string | { scriptPath: string }, args?: unknown): Promise<any>;

/** Waits, across restarts. */
declare function sleep(duration: Duration): Promise<void>;

/** Gives the next signal on this topic, or null after the timeout. */
declare function receive<T = any>(topic: string): Promise<T>;
declare function receive<T = any>(topic: string, options: { timeout?: Duration }): Promise<T | null>;

/** Asks whoever started the run. It gives null after the timeout. */
declare function ask(question: string): Promise<string>;
declare function ask(question: string, options: { timeout?: Duration }): Promise<string | null>;

/** What the run was started with, or undefined. */
declare const args: any;

/** The tree's tokens, as they were when the script got its latest result. */
declare const budget: {
  /** The limit, or null if there is none. */
  readonly total: number | null;
  spent(): number;
  remaining(): number;
};

declare const console: Record<"log" | "info" | "warn" | "error" | "debug", typeof log>;
declare function setTimeout<A extends unknown[]>(callback: (...values: A) => void, ms?: number, ...values: A): number;
declare function clearTimeout(timer: number): void;
