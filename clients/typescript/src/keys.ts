/** Cache keys: how the store spells them, and which of them a list of globs covers. */

import { createHash } from "node:crypto";

export type Key = string | Buffer;

const PLAIN_NAME = /^[!-~]{0,200}$/;
const GLOB_PART = /\[(!?)([^\]]+)\]|[\\^$.*+?()[\]{}|]/g;

/** A key or a value, as it goes into a store key. The result is safe inside a command. */
export function spell(key: Key): string {
  const text = key.toString();
  return PLAIN_NAME.test(text) ? text : `sha256:${createHash("sha256").update(key).digest("hex")}`;
}

/** Matches the text that fits any of the globs, which may have `*`, `?`, `[a-z]` and `[!a-z]`. */
export function compileGlobs(globs: readonly string[]): RegExp {
  const translate = (part: string, not?: string, members?: string) => {
    if (members) return `[${not ? "^" : ""}${members.replace(/[\\^]/g, "\\$&")}]`;
    return part === "*" ? ".*" : part === "?" ? "." : `\\${part}`;
  };
  const choices = globs.map((glob) => glob.replace(GLOB_PART, translate));
  return new RegExp(`^(?:${choices.join("|")})$`, "su");
}
