/** One object that stands for two database pools. */

import { AsyncResource } from "node:async_hooks";

type Method = (...args: unknown[]) => unknown;

/** Hands each use to the pool that `pick` names at that moment. */
export function route<Pool extends object>(pick: () => Pool): Pool {
  return new Proxy(pick(), {
    // A Knex instance is a function.
    apply: (_, self, args) => Reflect.apply(pick() as Method, self, args),
    get(_, name) {
      const member: unknown = Reflect.get(pick(), name);
      if (typeof member !== "function") return member;
      return new Proxy(member as Method, {
        // The pool is picked again, since the application may have kept the method for later.
        apply(_method, _self, args: unknown[]) {
          const pool = pick();
          return Reflect.apply(Reflect.get(pool, name) as Method, pool, args.map(keepInScope));
        },
      });
    },
  });
}

/** A driver runs a callback in the scope of whichever request opened the connection. */
function keepInScope(argument: unknown): unknown {
  if (typeof argument !== "function") return argument;
  const scope = new AsyncResource("binsweep");
  return new Proxy(argument as Method, {
    apply: (callback, self, args: unknown[]) => scope.runInAsyncScope(callback, self, ...args),
  });
}
