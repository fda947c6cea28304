import { Overloaded, Refusal, Unreachable } from "../failure";
import type { Problem } from "../messages";

const PATIENCE_MS = 60_000;

/**
 * One request. `read` calls `alive` while bytes keep coming, since only silence is a failure.
 * Throws a `Refusal`, `Unreachable`, or the reason for which `init.signal` was aborted.
 */
export async function request<Result>(
  url: string,
  init: RequestInit,
  read: (response: Response, alive: () => void) => Promise<Result>,
): Promise<Result> {
  init.signal?.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  let timer = setTimeout(abort, PATIENCE_MS);
  const alive = () => {
    clearTimeout(timer);
    timer = setTimeout(abort, PATIENCE_MS);
  };
  init.signal?.addEventListener("abort", abort);
  try {
    const response = await fetch(url, { ...init, cache: "no-store", signal: controller.signal });
    if (!response.ok) throw await problemIn(response);
    return await read(response, alive);
  } catch (error) {
    init.signal?.throwIfAborted();
    if (error instanceof Refusal || error instanceof Unreachable) throw error;
    throw new Unreachable("The site cannot be reached.");
  } finally {
    clearTimeout(timer);
    abort();
    init.signal?.removeEventListener("abort", abort);
  }
}

/** A proxy's error pages are not the site's word. */
async function problemIn(response: Response): Promise<Error> {
  const problem: Partial<Problem> | null = await response.json().catch(() => null);
  const retryAfter = response.headers.get("Retry-After");
  const isBusy = !problem?.code && retryAfter && [429, 503].includes(response.status);
  if (!response.redirected && (problem?.code === "overloaded" || isBusy)) {
    return new Overloaded(problem?.reason ?? "The site is busy.", retryAfter);
  }
  return response.status < 500 && problem?.code && problem.reason
    ? new Refusal(problem.code, problem.reason)
    : new Unreachable(`The site answered with status ${response.status}.`);
}
