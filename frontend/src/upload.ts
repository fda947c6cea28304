// Checks an upload's size before it is sent, and shows its progress. The form works without this.

import { find } from "./dom";
import { morphRegions } from "./live/regions";
import { shortBytes } from "./wording";

const FRAMING_BYTES_PER_FILE = 1000;
const CHANGED_REGIONS = "#messages, #project-heading, #files";

export function enableUploads(): void {
  document.addEventListener("change", ({ target }) => {
    const form = uploadFormOf(target);
    if (form) report(form, objectionTo(form));
  });
  document.addEventListener("submit", (event) => {
    const form = uploadFormOf(event.target);
    if (!form) return;
    event.preventDefault();
    const objection = objectionTo(form);
    report(form, objection);
    if (!objection) send(form);
  });
}

function uploadFormOf(target: EventTarget | null): HTMLFormElement | null {
  return target instanceof Element ? target.closest("form[data-upload]") : null;
}

function objectionTo(form: HTMLFormElement): string {
  const files = [...(find<HTMLInputElement>(form, "[type=file]").files ?? [])];
  const bytes = files.reduce((sum, file) => sum + file.size + FRAMING_BYTES_PER_FILE, 0);
  const [maxBytes, maxFiles] = [Number(form.dataset.maxBytes), Number(form.dataset.maxFiles)];
  if (files.length > maxFiles) return `Choose at most ${maxFiles} files.`;
  if (bytes <= maxBytes) return "";
  const remedy = files.length > 1 ? "Upload fewer files at a time." : "Split the file.";
  return `That is ${shortBytes(bytes)}, and the limit is ${shortBytes(maxBytes)}. ${remedy}`;
}

function report(form: HTMLFormElement, problem: string): void {
  find(form, "[data-problems]").textContent = problem;
}

/** By XMLHttpRequest, because fetch does not tell how much has been sent. */
function send(form: HTMLFormElement): void {
  const progress = find<HTMLProgressElement>(form, "progress");
  const button = find<HTMLButtonElement>(form, "button");
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    if (loaded < total) progress.value = loaded / total;
    else progress.removeAttribute("value");
  };
  request.onloadend = async () => {
    progress.hidden = true;
    button.disabled = false;
    const page = new DOMParser().parseFromString(request.responseText, "text/html");
    if (page.querySelector("#files")) {
      form.reset();
      await morphRegions(page.querySelectorAll(CHANGED_REGIONS));
    } else if (request.getResponseHeader("Content-Type")?.startsWith("text/plain")) {
      report(form, request.responseText);
    } else {
      report(form, "The upload did not go through. Reload the page, and try again.");
    }
  };
  request.open("POST", form.action);
  request.send(new FormData(form));
  progress.hidden = false;
  button.disabled = true;
}
