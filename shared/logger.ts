type Write = (fields: object, message: string) => void;

/** The part of pino that nodeyard uses, so that a runtime without pino can pass its console. */
export interface Logger {
  debug: Write;
  info: Write;
  warn: Write;
  error: Write;
  /** An empty `redact` spares lines that can hold no secret the search for one. */
  child(fields: Record<string, unknown>, options?: { redact: [] }): Logger;
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
