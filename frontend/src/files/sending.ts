// Sends a parcel piece by piece. After any failure it asks the site how far it came.

import type { Parcel } from "./parcels";

export interface Sender {
  url: string;
  csrfToken: string;
  onProgress(bytes: number): void;
  onOutage(): void;
}

interface Upload {
  id: string;
  received: number;
  file: object | null;
}

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 15_000;
const SILENCE_MS = 120_000;

/** The site said no, and would say so again. */
export class Refusal extends Error {}
class Outage extends Error {}

/** Outages are waited out for as long as the page stays open. */
export async function send(parcel: Parcel, sender: Sender): Promise<void> {
  const { name, size, key } = parcel;
  const description = new URLSearchParams({ name, size: String(size), key });
  for (let retryMs = FIRST_RETRY_MS; ; retryMs = Math.min(2 * retryMs, LAST_RETRY_MS)) {
    try {
      let upload = await ask(sender, "POST", sender.url, description);
      while (!upload.file) {
        const { id, received } = upload;
        sender.onProgress(received);
        const piece = await parcel.read(received);
        upload = await ask(sender, "PUT", `${sender.url}${id}/?offset=${received}`, piece, (sent) =>
          sender.onProgress(received + sent),
        );
        retryMs = FIRST_RETRY_MS;
      }
      return;
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      sender.onOutage();
      await new Promise((resolve) => setTimeout(resolve, retryMs));
    }
  }
}

/** By XMLHttpRequest, because fetch does not tell how much has been sent. */
function ask(
  sender: Sender,
  method: string,
  url: string,
  body: Blob | URLSearchParams,
  onSent?: (bytes: number) => void,
): Promise<Upload> {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    // A connection can die without a word, while a fixed timeout would cut off a slow one.
    const watch = () => setTimeout(() => request.abort(), SILENCE_MS);
    let watchdog = watch();
    request.upload.onprogress = ({ loaded }) => {
      clearTimeout(watchdog);
      watchdog = watch();
      onSent?.(loaded);
    };
    request.onloadend = () => {
      clearTimeout(watchdog);
      try {
        resolve(answerTo(request));
      } catch (error) {
        reject(error);
      }
    };
    request.open(method, url);
    request.setRequestHeader("X-CSRFToken", sender.csrfToken);
    request.send(body);
  });
}

function answerTo(request: XMLHttpRequest): Upload {
  const { status, responseText } = request;
  const toldToWait = status === 429 && request.getResponseHeader("Retry-After") !== null;
  if (status === 0 || status === 408 || status >= 500 || toldToWait) throw new Outage();
  const type = request.getResponseHeader("Content-Type") ?? "";
  if (type.startsWith("text/plain")) throw new Refusal(responseText);
  if (!type.startsWith("application/json")) {
    throw new Refusal("The upload did not go through. Reload the page, and choose the file again.");
  }
  const answer = JSON.parse(responseText);
  if (status !== 200) throw new Refusal(answer.reason);
  return answer;
}
