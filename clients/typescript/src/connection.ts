/** One socket to the store, which all callers share. Replies come in the order of the requests. */

import { connect, type Socket } from "node:net";

import type { CheckedSettings } from "./settings.js";

/** A command with its data block, if it has one. The store answers it with one line. */
export type Request = string | Buffer;

interface Exchange {
  expected: number;
  replies: string[];
  timer: NodeJS.Timeout;
  resolve(replies: string[]): void;
  reject(error: Error): void;
}

const LONGEST_LINE = 1024;
const NEWLINE = Buffer.from("\r\n");

export class Connection {
  readonly #socket: Socket;
  readonly #timeout: number;
  readonly #waiting: Exchange[] = [];
  #partLine = "";
  #error: Error | undefined;

  constructor({ address, timeout }: CheckedSettings) {
    this.#timeout = timeout;
    // Only the timer of an exchange keeps the process alive.
    this.#socket = connect({ ...address, noDelay: true })
      .unref()
      .setEncoding("latin1")
      .on("data", (text: string) => this.#receive(text))
      .on("error", (error) => this.close(error))
      .on("end", () => this.close(new Error("it has closed the connection")));
  }

  get isClosed(): boolean {
    return this.#error !== undefined;
  }

  /** One line for each request, in one round trip. */
  exchange(requests: readonly Request[]): Promise<string[]> {
    return new Promise((resolve, reject) => {
      if (this.#error) return reject(this.#error);
      const giveUp = () => {
        if (this.#waiting.includes(exchange)) this.close(new Error("it does not answer in time"));
      };
      // After a busy spell, Node runs timers before it reads sockets. The reply may be there.
      const timer = setTimeout(() => setImmediate(giveUp), this.#timeout * 1000);
      const exchange = { expected: requests.length, replies: [], timer, resolve, reject };
      this.#waiting.push(exchange);
      this.#socket.write(Buffer.concat(requests.flatMap((each) => [Buffer.from(each), NEWLINE])));
    });
  }

  /** Fails every exchange, since a late reply would be taken for the answer to another. */
  close(error: Error): void {
    this.#error ??= error;
    this.#socket.destroy();
    for (const exchange of this.#waiting.splice(0)) {
      clearTimeout(exchange.timer);
      exchange.reject(error);
    }
  }

  #receive(text: string): void {
    const lines = (this.#partLine + text).split("\r\n");
    this.#partLine = lines.pop() ?? "";
    for (const line of lines) {
      const [exchange] = this.#waiting;
      if (!exchange) return this.close(new Error("it has sent a line that answers nothing"));
      if (exchange.replies.push(line) < exchange.expected) continue;
      this.#waiting.shift();
      clearTimeout(exchange.timer);
      exchange.resolve(exchange.replies);
    }
    if (this.#partLine.length > LONGEST_LINE) this.close(new Error("it has sent an endless line"));
  }
}

export function withData(command: string, data: string | Buffer): Request {
  return Buffer.concat([Buffer.from(command), NEWLINE, Buffer.from(data)]);
}
