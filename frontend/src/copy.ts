const FEEDBACK_MS = 2000;

export function enableCopying(): void {
  document.addEventListener("click", async ({ target }) => {
    const button = target instanceof Element ? target.closest("[data-copy]") : null;
    const code = button?.previousElementSibling;
    if (!button || !code) return;
    button.textContent = (await copy(code)) ? "Copied" : "Selected";
    setTimeout(() => button.replaceChildren("Copy"), FEEDBACK_MS);
  });
}

async function copy(code: Element): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    return true;
  } catch {
    // A site on plain HTTP, as on a lab's network, is not given the clipboard.
    getSelection()?.selectAllChildren(code);
    return document.execCommand("copy");
  }
}
