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

/** Whatever was thrown. The runtime throws bare numbers and strings too. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
