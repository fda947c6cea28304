/** An error whose message is written for the volunteer who will read it. */
export class Failure extends Error {
  override name = "Failure";
}

/** The site said no. Sending the same again will not help. */
export class Refusal extends Failure {
  constructor(
    readonly code: string,
    reason: string,
  ) {
    super(reason);
  }
}

/** The site gave no usable answer. Trying again later may help. */
export class Unreachable extends Failure {}

const USUAL_SECONDS = 5;
const MOST_SECONDS = 300;

/** The site has said when to come back. */
export class Overloaded extends Unreachable {
  /** With jitter, or all who were turned away together would return together. */
  readonly ms: number;

  constructor(reason: string, retryAfter: string | null) {
    super(reason);
    const asked = /^\d+$/.test(retryAfter ?? "") ? Number(retryAfter) : USUAL_SECONDS;
    this.ms = Math.min(Math.max(asked, 1), MOST_SECONDS) * (1000 + 500 * Math.random());
  }
}

/** Whatever was thrown. The runtime throws bare numbers and strings too. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
