// Whether to use the site's storage server. What fails there goes through the site.

const SHUNNED_MS = 600_000;

export class StorageLink {
  #failedAt = -Infinity;

  get isWorthTrying(): boolean {
    return performance.now() - this.#failedAt > SHUNNED_MS;
  }

  shun(): void {
    this.#failedAt = performance.now();
  }
}
