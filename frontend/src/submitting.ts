const PATIENCE_MS = 10_000;

/** A double click must not make two runs, or extend a budget twice. */
export function submitOnlyOnce(): void {
  const sent = new Set<EventTarget | null>();
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (event.defaultPrevented || !(form instanceof HTMLFormElement)) return;
    if (sent.has(form)) return event.preventDefault();
    if (form.method !== "post") return;
    sent.add(form);
    setTimeout(() => sent.delete(form), PATIENCE_MS);
  });
  addEventListener("pageshow", () => sent.clear());
}
