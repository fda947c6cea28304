// Uploads in pieces, with progress, going on where an earlier try stopped. The form works without
// this, for whole files.

import { find } from "./dom";
import { enableFollowing, followFiles } from "./files/following";
import { fileParcel, folderParcel, type Parcel } from "./files/parcels";
import { Refusal, send } from "./files/sending";
import { bytesApart, shortBytes } from "./wording";

export function enableUploads(): void {
  enableFollowing();
  const form = document.querySelector<HTMLFormElement>("form[data-upload]");
  form?.addEventListener("submit", (event) => {
    event.preventDefault();
    void uploadAll(form);
  });
}

async function uploadAll(form: HTMLFormElement): Promise<void> {
  find(form, "[data-problems]").replaceChildren();
  say(form, "");
  const parcels = parcelsIn(form);
  if (!parcels.length) return;
  const progress = find<HTMLProgressElement>(form, "progress");
  progress.max = parcels.reduce((sum, { size }) => sum + size, 0) || 1;
  setBusy(form, true);
  let [added, before] = [0, 0];
  for (const parcel of parcels) {
    // One bad file does not cost the others their upload.
    if (await uploadOne(form, parcel, (bytes) => (progress.value = before + bytes))) added++;
    before += parcel.size;
  }
  setBusy(form, false);
  if (added === parcels.length) form.reset();
  say(form, added ? `Uploaded ${added} file${added === 1 ? "" : "s"}.` : "");
  await followFiles(true);
}

function parcelsIn(form: HTMLFormElement): Parcel[] {
  const chosen = (id: string) => [...(find<HTMLInputElement>(form, id).files ?? [])];
  const [files, inFolder] = [chosen("#upload-files"), chosen("#upload-folder")];
  if (files.length > Number(form.dataset.maxFiles)) {
    report(form, `Choose at most ${form.dataset.maxFiles} files, or their folder.`);
    return [];
  }
  const folder = folderParcel(inFolder);
  if (inFolder.length && !folder) report(form, "The folder holds only hidden files.");
  else if (!files.length && !folder) report(form, "Choose at least one file, or a folder.");
  return [...files.map(fileParcel), ...(folder ? [folder] : [])];
}

async function uploadOne(
  form: HTMLFormElement,
  parcel: Parcel,
  onProgress: (bytes: number) => void,
): Promise<boolean> {
  const [name, size] = [parcel.name, shortBytes(parcel.size)];
  const maxBytes = Number(form.dataset.maxBytes);
  try {
    if (parcel.size > maxBytes) {
      const [has, most] = bytesApart(parcel.size, maxBytes);
      throw new Refusal(`${name} has ${has}, and the limit is ${most}. Split it.`);
    }
    await send(parcel, {
      url: form.dataset.upload ?? "",
      csrfToken: find<HTMLInputElement>(form, "[name=csrfmiddlewaretoken]").value,
      onProgress(bytes) {
        onProgress(bytes);
        say(form, `${name}: ${shortBytes(bytes)} of ${size}`);
      },
      onOutage: () => say(form, `${name}: the site does not answer. Retrying.`),
    });
    return true;
  } catch (error) {
    const unreadable = `${name} could not be read. If it has changed, choose it again.`;
    report(form, error instanceof Refusal ? error.message : unreadable);
    return false;
  }
}

function setBusy(form: HTMLFormElement, busy: boolean): void {
  const progress = find<HTMLProgressElement>(form, "progress");
  [progress.value, progress.hidden] = [0, !busy];
  for (const control of form.querySelectorAll<HTMLInputElement>("button, [type=file]")) {
    control.disabled = busy;
  }
  window.onbeforeunload = busy ? (event) => event.preventDefault() : null;
}

function say(form: HTMLFormElement, status: string): void {
  find(form, "[data-status]").textContent = status;
}

function report(form: HTMLFormElement, problem: string): void {
  const line = document.createElement("p");
  line.textContent = problem;
  find(form, "[data-problems]").append(line);
}
