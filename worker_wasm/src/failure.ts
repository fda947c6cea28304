/** An error whose message is written for the volunteer who will read it. */
export class Failure extends Error {
  override name = "Failure";
}
